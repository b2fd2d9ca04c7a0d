"""The decisions of built-in enforcement: what a call reserves and costs, and what it is told."""
