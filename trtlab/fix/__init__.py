"""Searches for the least intrusive change that makes the result right, and proves it."""
