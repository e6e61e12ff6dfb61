recipe_version: "2"
description: A 270 MB chat model, to see that serving works. Not yet run on a GB10.
model: HuggingFaceTB/SmolLM2-135M-Instruct
max_nodes: 1 # Its 9 attention heads do not divide between two.
defaults:
  port: 8000
  gpu_memory_utilization: 0.1
  max_model_len: 4096
  enforce_eager: true # Starts sooner, which matters more here than speed.
