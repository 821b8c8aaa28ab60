"""A module for each kind of mistake in calling code. `diagnose/slip_search.py` lists them in order."""
