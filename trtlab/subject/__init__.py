"""What is examined: the model, its samples, the reference, and how a difference from it is measured."""
