"""Models that outside providers host: where their calls go, and the objects on the way."""
