"""Answer NVML's and torch's questions about the GPU, on a machine that need not have one."""

from contextlib import nullcontext
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import psutil
import torch
import torch._dynamo  # It looks into torch.cuda as it loads, so it must see the real functions.


@dataclass(frozen=True)
class FakeGpu:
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


def returning(value: Any) -> Any:
    """Return a function that accepts any arguments and gives `value`."""
    return lambda *args, **kwargs: value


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
    }
    for module in (torch.cuda, torch.accelerator):
        for name, answer in answers.items():
            if hasattr(module, name):
                setattr(module, name, returning(answer))
    for module in (torch, torch.cuda):
        vars(module).update(Stream=Idle, Event=Idle)
    vars(torch._C).update(_cuda_getCurrentRawStream=returning(0))
    generator = MagicMock(get_state=lambda: torch.zeros(16, dtype=torch.uint8, device="cpu"))
    vars(torch.cuda).update(default_generators=(generator,))


def pose_to_triton(gpu: FakeGpu) -> None:
    """Replace Triton's driver, which would compile a helper and then crash in it."""
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    stand_in = MagicMock()
    stand_in.get_current_device.return_value = 0
    stand_in.get_current_target.return_value = GPUTarget("cuda", 10 * gpu.major + gpu.minor, 32)
    stand_in.utils.get_device_properties.return_value = {
        "max_shared_mem": gpu.shared_memory_per_block_optin,
        "multiprocessor_count": gpu.multi_processor_count,
        "max_num_regs": 65536,
        "warpSize": 32,
    }
    driver.set_active(stand_in)


def pose_to_vllm(gpu: FakeGpu) -> None:
    """Make vLLM's copy of NVML describe this GPU, so that vLLM picks its CUDA platform."""
    import vllm.platforms
    from vllm.third_party import pynvml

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
    for name, answer in answers.items():
        setattr(pynvml, name, returning(answer))
    vllm.platforms._current_platform = None
    # Where the GPU shares the system's memory, vLLM asks the system how much is free.
    sizes = dict.fromkeys(("total", "available", "free"), gpu.total_memory)
    psutil.virtual_memory = returning(psutil.virtual_memory()._replace(**sizes))
