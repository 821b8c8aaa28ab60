"""Tells a fault from rounding."""
