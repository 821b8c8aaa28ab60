"""A module for each kind of fix. `fix/search.py` lists them in order."""
