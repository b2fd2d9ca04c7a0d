"""The status of each of our kinds, derived whole from the catalog every time."""
