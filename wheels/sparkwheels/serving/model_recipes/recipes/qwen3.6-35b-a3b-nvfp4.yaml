recipe_version: "2"
description: Qwen3.6-35B-A3B in NVFP4, with reasoning and tool calls. Not yet run on a GB10.
model: nvidia/Qwen3.6-35B-A3B-NVFP4
defaults:
  port: 8000
  gpu_memory_utilization: 0.45 # Leaves room for a second model.
  max_model_len: 131072
  max_num_seqs: 8
  kv_cache_dtype: fp8
  moe_backend: marlin
  reasoning_parser: qwen3
  enable_auto_tool_choice: true
  tool_call_parser: qwen3_xml
