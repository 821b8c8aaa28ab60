"""Whether there is a fault: runs each target, compares it with the reference, and gives the verdict."""
