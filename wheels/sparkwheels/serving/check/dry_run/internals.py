"""Where vLLM and FlashInfer keep each name that we use. When one moves, add its new place.

A name is looked up when its stage needs it, so one that has moved costs only that stage.
"""

from collections.abc import Callable
from contextlib import suppress
from pkgutil import resolve_name
from typing import Any

# Each name's places, newest first, as `module:attribute`.
PLACES = {
    # To pose as a GPU.
    "nvml": ["vllm.third_party.pynvml:__dict__"],
    "chosen_platform": ["vllm.platforms:_current_platform"],
    "platform": ["vllm.platforms:current_platform"],
    # Stage "flags".
    "ServeCommand": ["vllm.entrypoints.cli.serve:ServeSubcommand"],
    "ArgumentParser": ["vllm.entrypoints.cli.serve:FlexibleArgumentParser"],
    "variables": ["vllm.envs:environment_variables"],
    "removed_variables": ["vllm.envs:removed_environment_variables"],
    "load_plugins": ["vllm.plugins:load_general_plugins"],
    "reasoning_parsers": ["vllm.reasoning:ReasoningParserManager"],
    "tool_parsers": ["vllm.tool_parsers:ToolParserManager"],
    # Stage "model".
    "EngineArguments": ["vllm.engine.arg_utils:AsyncEngineArgs"],
    "UsageContext": ["vllm.usage.usage_lib:UsageContext"],
    "get_model_loader": ["vllm.model_executor.model_loader:get_model_loader"],
    # Only to say why a model was refused.
    "architectures": ["vllm.model_executor.models:ModelRegistry"],
    "model_types": ["vllm.transformers_utils.config:_CONFIG_REGISTRY"],
    "quantizations": ["vllm.model_executor.layers.quantization:QUANTIZATION_METHODS"],
    # Only to save time.
    "ModelRunner": ["vllm.v1.worker.gpu.model_runner:GPUModelRunner"],
    "run_in_subprocess": ["vllm.model_executor.models.registry:_run_in_subprocess"],
    "fill_dummy_weight": [
        "vllm.model_executor.model_loader.dummy_loader:initialize_single_dummy_weight"
    ],
    # Stage "weights", and all that follow it.
    "EngineCore": ["vllm.v1.engine.core:EngineCore"],
    "Executor": ["vllm.v1.executor.uniproc_executor:UniProcExecutor"],
    "Worker": ["vllm.v1.worker.gpu_worker:Worker"],
    "CompilationMode": ["vllm.config:CompilationMode"],
    "using_config": ["vllm.config:set_current_vllm_config"],
    "repack_weights": [
        "vllm.model_executor.model_loader.base_loader:process_weights_after_loading"
    ],
    "count_nodes": ["vllm.distributed.parallel_state:_node_count"],
    "skips_dp_agreement": ["vllm.v1.worker.gpu.dp_utils:should_skip_dp_coordination"],
    "Communicator": [
        "vllm.distributed.device_communicators.base_device_communicator:DeviceCommunicatorBase"
    ],
    "make_queue": [
        "vllm.distributed.device_communicators.shm_broadcast:MessageQueue.create_from_process_group"
    ],
    # Stage "kernels".
    "load_module": ["flashinfer.jit.core:JitSpec.build_and_load"],
    "ModuleSpec": ["flashinfer.jit.core:JitSpecNvcc"],
    "run_sparse_mla": ["flashinfer.mla._sparse_mla_sm120._prepared:functional_run"],
    "load_sparse_mla": ["flashinfer.mla._sparse_mla_sm120._execution:get_sparse_mla_sm120_module"],
    "attend_with_b12x": ["vllm.v1.attention.backends.b12x:B12xPagedAttentionImpl.forward"],
    # That stage, and "memory".
    "run_largest_steps": ["vllm.v1.worker.gpu.warmup:run_kv_cache_sizing_warmup"],
    # Stage "context".
    "plan_kv_cache": [
        "vllm.v1.engine.core:plan_kv_cache",
        "vllm.v1.engine.core:get_kv_cache_configs",
    ],
    # Stage "server".
    "CompilationTimes": ["vllm.v1.worker.worker_base:CompilationTimes"],
    "AsyncLLM": ["vllm.v1.engine.async_llm:AsyncLLM"],
    "connect_to_engine": ["vllm.v1.engine.core_client:EngineCoreClient.make_async_mp_client"],
    "build_app": ["vllm.entrypoints.launchers.app:build_app"],
    "init_app_state": ["vllm.entrypoints.launchers.api_server.app_state:init_app_state"],
}


class Moved(Exception):
    """The installed version keeps a name in none of the places that we know."""


def find(name: str) -> Any:
    return getattr(*_locate(name))


def replace(name: str, value: Any) -> None:
    setattr(*_locate(name), value)


def wrap(name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function by `wrapper`, which gets the original as its first argument."""
    original = find(name)
    replace(name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))


def import_all() -> None:
    """Import vLLM's modules once, for all questions. Each stage reports its own missing names."""
    for name in PLACES:
        with suppress(Exception):
            find(name)


def _locate(name: str) -> tuple[Any, str]:
    for place in PLACES[name]:
        module, _, path = place.partition(":")
        parent, _, attribute = path.rpartition(".")
        try:
            owner = resolve_name(f"{module}:{parent}")
        except AttributeError:
            continue
        except ModuleNotFoundError as error:
            if f"{module}.".startswith(f"{error.name}."):  # And not one that it imports.
                continue
            raise
        if hasattr(owner, attribute):
            return owner, attribute
    raise Moved(f"this version has no {PLACES[name][0]}")
