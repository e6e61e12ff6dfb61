"""Reads the compiled code in wheels, and says what a GPU and its driver could load."""
