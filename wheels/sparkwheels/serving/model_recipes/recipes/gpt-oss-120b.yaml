recipe_version: "2"
description: OpenAI's gpt-oss-120b in MXFP4, with tool calls. Not yet run on a GB10.
model: openai/gpt-oss-120b
defaults:
  port: 8000
  gpu_memory_utilization: 0.75 # The weights alone take over half of one Spark.
  max_model_len: 131072
  max_num_seqs: 16
  enable_auto_tool_choice: true
  tool_call_parser: openai
