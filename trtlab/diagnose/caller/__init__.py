"""Causes in the code that calls the engine: its preprocessing, its buffers and how it reads the outputs."""
