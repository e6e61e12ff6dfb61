"""Read all that a `vllm serve` command names with vLLM's own loaders, and print what was found."""

# ruff: noqa: E402 (the platform must be chosen before the rest of vLLM is imported)

import json
import sys

import vllm.platforms
from vllm.platforms.cpu import CpuPlatform

vllm.platforms.current_platform = CpuPlatform()  # Reading files needs no GPU.

from vllm.config import LoadConfig, ModelConfig, ParallelConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.lora.utils import get_adapter_absolute_path
from vllm.model_executor.model_loader.default_loader import DefaultModelLoader
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.utils.argparse_utils import FlexibleArgumentParser


def weights(config: ModelConfig) -> dict[str, list[int]]:
    loader = DefaultModelLoader(LoadConfig())
    return {name: tensor.tolist() for name, tensor in loader.get_all_weights(config, None)}


parser = ServeSubcommand().subparser_init(FlexibleArgumentParser().add_subparsers())
parsed = parser.parse_args(sys.argv[1:])
parsed.model = parsed.model_tag
arguments = EngineArgs.from_cli_args(parsed)
model = arguments.create_model_config()
draft = arguments.create_speculative_config(model, ParallelConfig()).draft_model_config
with open(get_adapter_absolute_path(parsed.lora_modules[0].path) + "/adapter_config.json") as file:
    adapter = json.load(file)
found = {
    "served_as": parsed.model,
    "config_class": type(model.hf_config).__name__,
    "weights": weights(model),
    "draft": weights(draft),
    "tokens": cached_tokenizer_from_config(model).encode("otter"),
    "adapter": adapter,
    "flags": {flag: action.dest for flag, action in parser._option_string_actions.items()},
}
print(json.dumps(found))
