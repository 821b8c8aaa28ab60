"""Finds where a broken link goes wrong, and why. A cause is named only by an experiment."""
