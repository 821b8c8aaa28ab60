"""The smallest thing that still shows a fault, packed for someone who has neither the model nor trtlab."""
