"""Experiments on a whole engine, for questions that one input cannot answer."""
