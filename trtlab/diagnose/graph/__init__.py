"""Causes in a graph that was changed after the export: by a trace, a converter or an optimiser."""
