"""What a program makes of the outputs in the end, such as a picture or a list of boxes, held against the model."""
