"""A module for each kind of cure. `fix/cure.py` lists them in order."""
