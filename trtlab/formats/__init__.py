"""A module for each outside file format."""
