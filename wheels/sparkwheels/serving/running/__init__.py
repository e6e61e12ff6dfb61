"""Start, watch, measure and stop servers."""
