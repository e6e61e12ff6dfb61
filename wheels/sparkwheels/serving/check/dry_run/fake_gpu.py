"""Answer NVML's and torch's questions about the GPU, on a machine that need not have one."""

from contextlib import nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import psutil
import torch
import torch._dynamo  # It looks into torch.cuda as it loads, so it must see the real functions.

from . import internals
from .stand_ins import Inert, returning


@dataclass(frozen=True)
class FakeGpu:
    """A GPU, in the words of `torch.cuda.get_device_properties`."""

    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int
    shared_memory_per_block_optin: int
    is_integrated: bool


class Idle:
    """A CUDA stream or event that never has anything to wait for."""

    cuda_stream = cuda_event = stream_id = device_index = priority = 0
    device = torch.device("cuda", 0)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> "Idle":
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def query(self) -> bool:
        return True

    def record_event(self, event: Any = None) -> "Idle":
        return self

    record = wait = synchronize = wait_stream = wait_event = __init__


def pose_to_torch(gpu: FakeGpu) -> None:
    """Make `torch.cuda` and `torch.accelerator` describe this GPU. Call it before vLLM loads."""
    properties = SimpleNamespace(
        **vars(gpu),
        uuid="GPU-0",
        warp_size=32,
        L2_cache_size=24 << 20,
        max_threads_per_multi_processor=1536,
        regs_per_multiprocessor=65536,
        shared_memory_per_block=48 << 10,
        shared_memory_per_multiprocessor=gpu.shared_memory_per_block_optin + 1024,
    )
    answers: dict[str, object] = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "current_device_index": 0,
        "get_device_capability": (gpu.major, gpu.minor),
        "get_device_name": gpu.name,
        "get_device_properties": properties,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "current_stream": Idle(),
        "default_stream": Idle(),
        **dict.fromkeys(("stream", "device_index", "use_mem_pool"), nullcontext()),
        "mem_get_info": (gpu.total_memory, gpu.total_memory),
        "get_memory_info": (gpu.total_memory, gpu.total_memory),
        "memory_stats": {},
        **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved"), 0),
        **dict.fromkeys(("_exchange_device", "_maybe_exchange_device"), 0),
        **dict.fromkeys(("_lazy_init", "set_device", "set_device_index", "set_stream")),
        **dict.fromkeys(("synchronize", "empty_cache", "reset_peak_memory_stats", "MemPool")),
        "graph_pool_handle": (0, 1),
    }
    for module in (torch.cuda, torch.accelerator):
        for name, answer in answers.items():
            if hasattr(module, name):
                setattr(module, name, returning(answer))
    for module in (torch, torch.cuda):
        vars(module).update(Stream=Idle, Event=Idle)
    vars(torch._C).update(_cuda_getCurrentRawStream=returning(0))
    generator = Inert(get_state=lambda: torch.zeros(16, dtype=torch.uint8, device="cpu"))
    vars(torch.cuda).update(default_generators=(generator,))


def pose_to_triton(gpu: FakeGpu) -> None:
    """Replace Triton's driver, which would compile a helper and then crash in it."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    properties = {
        "max_shared_mem": gpu.shared_memory_per_block_optin,
        "multiprocessor_count": gpu.multi_processor_count,
        "max_num_regs": 65536,
        "warpSize": 32,
    }
    stand_in = Inert(
        get_current_device=returning(0),
        get_current_target=returning(GPUTarget("cuda", 10 * gpu.major + gpu.minor, 32)),
        utils=Inert(get_device_properties=returning(properties)),
    )
    driver.set_active(stand_in)


def pose_to_vllm(gpu: FakeGpu, free_memory: int) -> None:
    """Make vLLM's copy of NVML describe this GPU, so that vLLM picks its CUDA platform."""
    answers = {
        "nvmlInit": None,
        "nvmlShutdown": None,
        "nvmlDeviceGetCount": 1,
        "nvmlDeviceGetHandleByIndex": 0,
        "nvmlDeviceGetCudaComputeCapability": (gpu.major, gpu.minor),
        "nvmlDeviceGetName": gpu.name,
        "nvmlDeviceGetUUID": "GPU-0",
        "nvmlDeviceGetMemoryInfo": SimpleNamespace(total=gpu.total_memory),
    }
    internals.find("nvml").update({name: returning(answer) for name, answer in answers.items()})
    internals.replace("chosen_platform", None)
    # Where the GPU shares the system's memory, vLLM asks the system how much is free.
    sizes = {"total": gpu.total_memory, "available": free_memory, "free": free_memory}
    psutil.virtual_memory = returning(psutil.virtual_memory()._replace(**sizes))
