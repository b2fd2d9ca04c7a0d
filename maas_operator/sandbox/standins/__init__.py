"""Small controllers that play the neighbours which would need a kubelet."""
