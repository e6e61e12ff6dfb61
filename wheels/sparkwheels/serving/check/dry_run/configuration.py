"""Have vLLM make its engine's configuration, and work out which part is at fault if it refuses."""

import json
import traceback
from argparse import Namespace
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from . import internals
from .answer import Answer, Remark
from .internals import Moved, find
from .report import describe

TOKENIZER_FILES = ("tokenizer*", "vocab*", "*.model", "*.tiktoken", "tekken*")
# A load format imports its package only as it reads the weights, which the dry run never does.
LOADER_PACKAGES = {
    "fastsafetensors": "fastsafetensors",
    "instanttensor": "instanttensor",
    "runai_streamer": "runai_model_streamer",
    "runai_streamer_sharded": "runai_model_streamer",
    "tensorizer": "tensorizer",
}


def configure(parsed: Namespace, answer: Answer) -> Any:
    """Return the VllmConfig, or None if vLLM refuses the model or the flags."""
    with suppress(Moved):  # vLLM inspects a model's class in a new process, which imports it all.
        internals.replace("run_in_subprocess", lambda function: function())
    _use_one_gpu_per_node(parsed)
    if not has_tokenizer(parsed):
        _do_without_tokenizer(parsed, answer)
    _require_loader(parsed.load_format, answer)
    read_arguments, get_loader = find("EngineArguments").from_cli_args, find("get_model_loader")
    usage = find("UsageContext").OPENAI_API_SERVER
    try:
        config = read_arguments(parsed).create_engine_config(usage)
        get_loader(config.load_config)
    except Exception as error:
        if _may_be_ours(error):
            raise
        traceback.print_exc()
        answer.problems.append(_diagnose(error, parsed))
        return None
    answer.architecture = config.model_config.architecture
    answer.quantization = config.model_config.quantization or ""
    return config


def _may_be_ours(error: Exception) -> bool:
    """Say whether a changed signature, or the lack of a real GPU, may have caused this error."""
    raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename).parts
    return bool({"dry_run", "torch", "triton", "pynvml.py"} & set(raised_in))


def _require_loader(load_format: str, answer: Answer) -> None:
    package = LOADER_PACKAGES.get(load_format.lower())
    if package and not find_spec(package):
        message = f"--load-format {load_format} needs {package}, which is not installed"
        answer.problems.append(Remark("package", message, package))


def _use_one_gpu_per_node(parsed: Namespace) -> None:
    nodes = parsed.tensor_parallel_size * parsed.pipeline_parallel_size * parsed.data_parallel_size
    parsed.nnodes, parsed.node_rank = nodes, 0
    parsed.distributed_executor_backend = "mp" if nodes > 1 else "uni"
    parsed.data_parallel_backend = "mp"


def has_tokenizer(parsed: Namespace) -> bool:
    folder = Path(parsed.tokenizer or parsed.model)
    return any(any(folder.glob(glob)) for glob in TOKENIZER_FILES)


def _do_without_tokenizer(parsed: Namespace, answer: Answer) -> None:
    """Let a bare config.json be checked, for all that does not depend on a tokenizer."""
    message = "the model has no tokenizer files, so its processor and parsers were not checked"
    answer.warnings.append(Remark("unchecked", message))
    parsed.skip_tokenizer_init = True
    parsed.reasoning_parser, parsed.reasoning_config = "", None


def _diagnose(error: Exception, parsed: Namespace) -> Remark:
    """Compare the model's config.json with vLLM's registries, to find what this vLLM lacks."""
    import transformers

    try:
        settings = json.loads(Path(parsed.model, "config.json").read_bytes())
        model_types, methods = find("model_types"), find("quantizations")
        known_architectures = find("architectures").get_supported_archs()
    except (OSError, ValueError, Moved):
        return Remark("config", describe(error))
    model_type = settings.get("model_type", "")
    known_type = model_type in transformers.CONFIG_MAPPING or model_type in model_types
    has_code = "auto_map" in settings
    architectures = settings.get("architectures") or []
    method = parsed.quantization or (settings.get("quantization_config") or {}).get("quant_method")

    if has_code and not known_type and not parsed.trust_remote_code:
        return Remark("remote-code", f"model type {model_type!r} needs the model's own code")
    if model_type and not known_type and not has_code:
        message = f"transformers {transformers.__version__} has no model type {model_type!r}"
        return Remark("model-type", message, model_type)
    if architectures and not set(architectures) & set(known_architectures):
        message = f"this vLLM has no architecture {architectures[0]}"
        return Remark("architecture", message, architectures[0])
    if method and method not in methods and not _is_alias(method):
        return Remark("quantization", f"this vLLM has no quantisation {method!r}", method)
    if isinstance(error, ModuleNotFoundError):
        return Remark("package", describe(error), error.name or "")
    return Remark("config", describe(error))


def _is_alias(method: str) -> bool:
    """Whether checkpoints spell one of vLLM's methods this way."""
    return method.lower().replace("_", "-") in ("auto-round", "compressed-tensors")
