"""What a number format does to a graph: emulation, the rounding band and quantisation."""
