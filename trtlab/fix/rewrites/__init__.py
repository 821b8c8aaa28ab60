"""A module for each way to turn a node into an equal graph. `fix/rewrites.py` lists them in order."""
