"""A fake Kuadrant: the configuration that its operator writes, and the services that enforce it."""
