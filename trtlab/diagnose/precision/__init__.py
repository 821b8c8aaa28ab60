"""Causes in the number format: overflow in half precision, and INT8 scales and layers."""
