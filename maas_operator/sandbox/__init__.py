"""The whole platform on one machine: real servers as child processes, and a few stand-ins."""
