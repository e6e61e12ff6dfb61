"""vLLM: compiled from source, or repacked from its release."""
