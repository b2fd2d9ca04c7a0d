"""The operator: turns the catalog into writes."""
