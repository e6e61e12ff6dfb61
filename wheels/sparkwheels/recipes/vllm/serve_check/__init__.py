"""The smoke checks of depth `serve`. They run where vLLM is installed."""
