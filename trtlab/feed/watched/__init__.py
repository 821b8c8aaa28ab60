"""From a capture to samples: which calls are the model's, and what each of them should have got."""
