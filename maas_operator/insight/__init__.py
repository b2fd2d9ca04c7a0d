"""Answers for people: why a call is refused, what a change does, and what is broken."""
