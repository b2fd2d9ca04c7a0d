"""Models-as-a-Service on Kubernetes."""
