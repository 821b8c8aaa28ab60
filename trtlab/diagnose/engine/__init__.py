"""Causes inside the engine: wrong operators and fusions, crashes, and engine files of another model."""
