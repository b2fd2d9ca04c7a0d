"""The HTTP routes of the key service."""
