"""INT8 on the CPU: calibrating, emulating an engine from its scales, and Q/DQ graphs."""
