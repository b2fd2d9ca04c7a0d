"""A stand-in for a kubelet: it runs the Deployments of our own services as child processes."""
