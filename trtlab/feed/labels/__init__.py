"""Each sample's ground truth: masks, boxes or class numbers."""
