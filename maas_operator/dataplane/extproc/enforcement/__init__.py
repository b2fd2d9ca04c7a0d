"""Built-in enforcement: authenticate, decide, reserve, forward, settle."""
