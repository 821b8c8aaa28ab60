"""Experiments by hand: any tensor on any backend, pieces, rebuilds and edited graphs."""
