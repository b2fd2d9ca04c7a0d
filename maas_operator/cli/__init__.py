"""The commands. Each imports what it runs only when it is called, so that help starts fast."""
