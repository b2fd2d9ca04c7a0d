"""Talking to the API server: requests, watches, the Lease and serving certificates."""
