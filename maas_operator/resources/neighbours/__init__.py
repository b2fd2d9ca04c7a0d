"""The few fields that we read from other projects' objects."""
