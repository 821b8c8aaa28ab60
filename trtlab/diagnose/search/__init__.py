"""Narrows a wrong or failing graph down to its culprits, on any target that can run a cut graph."""
