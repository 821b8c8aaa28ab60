"""A module for each kind of mistake in calling code. `search.py` lists them in order."""
