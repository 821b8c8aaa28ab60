"""Runs the cases of a YAML file side by side, and resumes where it was stopped."""
