"""A module for each cause. `diagnose/explain.py` lists them in order."""
