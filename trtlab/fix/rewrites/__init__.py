"""A module for each way to turn a node into an equal graph. `fix/recipes.py` lists them in order."""
