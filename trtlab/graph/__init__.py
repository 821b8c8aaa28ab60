"""Reading and changing ONNX graphs. Nothing here runs a model, and every change is made to a copy."""
