"""Tells a fault from rounding, and says what a difference does to the task."""
