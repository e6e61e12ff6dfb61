"""Scripts that run inside a builder or an image, on the standard library alone."""
