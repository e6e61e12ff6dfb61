"""FlashInfer's wheels, which work only as a set of one version."""
