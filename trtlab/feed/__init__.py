"""Turns the files and arrays that a user gives into tensors that fit the model."""
