"""Logs for the tests of explain, written after the upstreams' messages and log formats."""

import io

from sparkwheels.explain import explain

STARTING = """\
(APIServer pid=1) INFO 12-25 08:00:01 [utils.py:233] non-default args: {'model': 'org/model'}
(EngineCore pid=137) WARNING 12-25 08:00:05 [import_utils.py:68] Traceback (most recent call last):
(EngineCore pid=137) WARNING 12-25 08:00:05 [import_utils.py:68]   File "/x/a.py", line 1, in f
(EngineCore pid=137) WARNING 12-25 08:00:05 [import_utils.py:68] ImportError: no deep_ep
(EngineCore pid=137) INFO 12-25 08:00:09 [cuda.py:551] Using FLASHINFER attention backend out of
(EngineCore pid=137) INFO 12-25 08:00:30 [default_loader.py:573] Loading weights took 20.10 seconds
2026-12-25 08:00:31,120 - WARNING - autotuner.py:1 - flashinfer.jit: skipping: CUDA out of memory
"""
SERVING = f"""{STARTING}\
(APIServer pid=1) INFO:     Application startup complete.
(APIServer pid=1) INFO 12-25 08:01:00 [logger.py:40] prompt: 'why no kernel image is available?'
event: response.incomplete
"""
BUILDING = """\
-- CUDA target architectures: 12.1a
-- Performing Test HAS_FLAG - Failed
CMake Warning at CMakeLists.txt:3 (message):
[1/3] nvcc -Werror=cross-execution-space-call -c error.cu -o error.o
a.cu(3): warning #177-D: variable "error" was declared but never referenced
a.cpp:3:1: warning: unused [-Wunused]
    3 |   throw std::runtime_error("error: bad");
ptxas info    : Used 137 registers
copying triton_kernels/routing.py -> build/lib/triton_kernels
sparkwheels: a.cu.o ran out of memory; again, beside fewer jobs
Successfully built demo-1.0-py3-none-any.whl
"""
AFTERMATH = """\
ninja: build stopped: subcommand failed.
Traceback (most recent call last):
  File "/x/utils.py", line 9, in wait
RuntimeError: Engine core initialization failed. See root cause above. Failed core proc(s): {}
"""

# For each signature, lines that show it.
FAILURES = {
    "ptx-too-new": [
        "torch.AcceleratorError: CUDA error: the provided PTX was compiled with an unsupported "
        "toolchain."
    ],
    "no-kernel-image": ["RuntimeError: CUDA error: no kernel image is available for execution"],
    "missing-kernel-family": ["NotImplementedError: No compiled nvfp4 quantization kernel"],
    "missing-jit-module": [
        "flashinfer.jit.core.MissingJITCacheError: JIT compilation is disabled via "
        "FLASHINFER_DISABLE_JIT environment variable"
    ],
    "shadowed-triton-kernels": [
        "ModuleNotFoundError: No module named 'triton_kernels.routing'",
        "ERROR 12-25 08:00:00 [config.py:43] Failed to import Triton kernels. Error: cannot import "
        "name 'PrecisionConfig' from 'triton_kernels.matmul'",
    ],
    "old-jit-toolchain": [
        "ptxas fatal   : Value 'sm_121a' is not defined for option 'gpu-name'",
        "nvcc fatal   : Unsupported gpu architecture 'compute_121a'",
    ],
    "incomplete-jit-toolchain": [
        "/tmp/x/main.c:1:10: fatal error: cuda.h: No such file or directory",
        'a.cu(2): catastrophic error: cannot open source file "curand_kernel.h"',
        "RuntimeError: Could not find nvcc and default cuda_home='/usr/local/cuda' doesn't exist",
        "/usr/bin/ld: cannot find -lcuda: No such file or directory",
    ],
    "marlin-thread-config": ["RuntimeError: Invalid thread config: thread_m_blocks = 1"],
    "nvfp4-checkpoint-too-new": ["KeyError: 'layers.0.mlp.experts.w2_input_scale'"],
    "transformers-too-old": [
        "Value error, model type `x` but Transformers does not recognize this architecture."
    ],
    "unauthorised-download": ["huggingface_hub.errors.GatedRepoError: 401 Client Error."],
    "unfinished-download": [
        "FileNotFoundError: [Errno 2] No such file: '/hub/models--a--b/blobs/9f2c41d0.incomplete'"
    ],
    "gpu-memory": [
        "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.",
        "ValueError: Free memory on device cuda:0 (9/121 GiB) on startup is less than desired",
    ],
    "ray-timeout": ["ray.exceptions.RayChannelTimeoutError: System error: Timed out waiting"],
    "wrong-torch": [
        "ImportError: libtorch_cuda.so: cannot open shared object file: No such file or directory",
        "WARNING 12-25 08:00:00 [_custom_ops.py:20] Failed to import from vllm._C with "
        "ImportError('_C.abi3.so: undefined symbol: _ZN3c104cuda9SetDeviceEab')",
    ],
    "flashinfer-versions": [
        "RuntimeError: flashinfer-cubin version (0.6.1) does not match flashinfer version (0.6.13)"
    ],
    "web-framework": ["AttributeError: '_IncludedRouter' object has no attribute 'path'"],
    "no-wheel-for-platform": ["Because vllm==1.0 has no wheels with a matching platform tag"],
    "conflicting-requirements": ["ERROR: ResolutionImpossible: for help visit the user guide"],
    "disk-full": ["write /tmp/docker-export-1/layer.tar: no space left on device"],
    "vanished-commit": [f"fatal: reference is not a tree: {'ab' * 20}"],
    "stale-clone": ["error: Your local changes to these files would be overwritten by checkout:"],
    "cubin-download": ["RuntimeError: Failed to download cubins: a/b.cubin"],
    "patch-already-upstream": ["Reversed (or previously applied) patch detected!  Skipping patch."],
    "patch-conflict": ["error: patch failed: CMakeLists.txt:12", "Hunk #1 FAILED at 12."],
    "compiler-out-of-memory": [
        "c++: fatal error: Killed signal terminated program cc1plus",
        "nvcc error   : 'cicc' died due to signal 9 (Kill signal)",
        "FAILED: [code=137] a.cu.o",
    ],
    "killed": [
        "Killed",
        "run.sh: line 3:    12 Killed                  vllm serve org/model",
        "Worker proc VllmWorker-0 died unexpectedly (exit code: -9), shutting down executor.",
        'ERROR: process "/bin/sh -c make" did not complete successfully: exit code: 137',
    ],
    "compile-error": ['/my src/a.cu(12): error #20-D: identifier "x" is undefined'],
    "cuda-tool-error": ["ptxas /tmp/a.ptx, line 9; error   : Feature 'tcgen05' not supported"],
    "link-error": ["a.cpp:(.text+0x5): undefined reference to `f()'"],
    "cmake-error": ["CMake Error at CMakeLists.txt:7 (find_package):"],
    "python-exception": ["ValueError: no such thing"],
    "default-architecture": ["-- CUDA target architectures: 7.5"],
    "unknown-variable": [
        "WARNING 12-25 08:00:00 [interface.py:1707] Unknown vLLM environment variable detected: "
        "VLLM_ATTENTION_BACKEND"
    ],
}
ENDINGS = {
    "stalled-at-attention": "INFO 12-25 08:00:09 [cuda.py:551] Using FLASHINFER attention backend",
    "stalled-at-download": "INFO 12-25 08:00:09 [weight_utils.py:481] Using model weights format",
}


def finding(log):
    return explain(io.BufferedReader(io.BytesIO(log.encode() if isinstance(log, str) else log)))
