"""Simulated models. They share no code with the sidecar's dialects, so that tests can compare."""
