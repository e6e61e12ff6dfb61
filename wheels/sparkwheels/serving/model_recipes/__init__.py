"""Find and read model recipes, and turn them into `vllm serve` commands."""
