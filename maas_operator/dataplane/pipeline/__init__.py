"""What happens to a request and its response, with no I/O and no knowledge of gRPC."""
