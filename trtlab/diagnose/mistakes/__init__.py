"""A module for each kind of mistake in calling code. `diagnose/causes/caller.py` lists them in order."""
