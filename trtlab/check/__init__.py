"""Whether there is a fault: the chain of runs, the cross-checks and the verdict."""
