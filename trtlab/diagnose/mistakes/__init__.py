"""A module for each kind of mistake in calling code. It has `ORDER`, and `mistakes(scene)`, which yields them."""
