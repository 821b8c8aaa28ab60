"""A module for each way to turn a node into an equal graph. It has `ORDER`, general moves first, and `RECIPES`."""
