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

INFO = "INFO 12-25 08:02:00 [a.py:1]"
ERROR = "ERROR 12-25 08:02:00 [a.py:1]"
NCCL = "[2026-12-25 08:02:00] spark2:9:12 [0] misc/a.cc:1 NCCL WARN"


def throughput(tokens, running):
    return (
        f"{INFO} Engine 000: Avg prompt throughput: 0.0 tokens/s, "
        f"Avg generation throughput: {tokens:.1f} tokens/s, Running: {running} reqs"
    )


# For each signature that no recorded log or real tool shows, lines that do.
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
        "nvrtc: error: invalid value for --gpu-architecture (-arch)",
        "ptxas fatal   : Value 'sm_121a' is not defined for option 'gpu-name'",
        "nvcc fatal   : Unsupported gpu architecture 'compute_121a'",
    ],
    "incomplete-jit-toolchain": [
        "/tmp/x/main.c:1:10: fatal error: cuda.h: No such file or directory",
        'a.cu(2): catastrophic error: cannot open source file "curand_kernel.h"',
        "RuntimeError: Could not find nvcc and default cuda_home='/usr/local/cuda' doesn't exist",
        "/usr/bin/ld: cannot find -lcuda: No such file or directory",
        "gcc: fatal error: cannot execute \u2018cc1plus\u2019: execvp: No such file or directory",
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
    "ninja-error": ["ninja: error: loading 'build.ninja': No such file or directory"],
    "ninja-step-failed": ["FAILED: [code=127] include/Ops.h.inc"],
    "cmake-error": ["CMake Error at CMakeLists.txt:7 (find_package):"],
    "python-exception": [
        "ValueError: no such thing",
        "torch._dynamo.exc.Unsupported: a graph break",
        "ray.exceptions.RayTaskError(KeyError): in a worker",
    ],
    "kernel-arch-guard": ["This kernel only supports sm[75, 80)."],
    "backend-not-for-gpu": [
        "OpError: expects arch to be one of ['sm_90a'], but got sm_121a",
        "ValueError: The demo kernel requires SM100 or SM103; got SM121",
        "RuntimeError: Demo attention is only supported on Hopper devices.",
        "RuntimeError: Error in function 'Runner' at a.cuh:30: Unsupported architecture",
        "ptxas a.ptx, line 9; error   : Feature 'tcgen05' not supported on .target 'sm_121a'",
    ],
    "cutlass-gemm-failed": [
        "RuntimeError: Error Internal",
        "Failed to launch the CUTLASS kernel. Last CUDA error is: invalid argument",
    ],
    "kernel-fault": [
        "RuntimeError: CUDA error: illegal instruction",
        "RuntimeError: Triton Error [CUDA]: an illegal instruction was encountered",
        "RuntimeError: the driver returned CUDA_ERROR_LAUNCH_FAILED",
        "NVRM: Xid (PCI:000f:01:00): 31, name=python3, MMU Fault",
    ],
    "triton-kernels-api": [
        "Failed to import Triton kernels. Error: module 'triton.language' has no attribute 'x'"
    ],
    "mixed-jit-toolchain": [
        "ptxas a.ptx, line 9; fatal   : Unsupported .version 9.2; current version is '9.0'"
    ],
    "other-bad-argument": ["run.py: error: the following arguments are required: name"],
    "unknown-parser": ["KeyError: 'invalid tool call parser: x (chose from { hermes })'"],
    "missing-chat-template": ["FileNotFoundError: the supplied chat template path doesn't exist"],
    "remote-code": ["Value error, The repository a/b contains custom code which must be executed"],
    "checkpoint-mismatch": [
        "size mismatch for head.weight: copying a param with shape torch.Size([2])",
        "ValueError: There is no module or parameter named 'lm_head.scale' in Demo.",
        "AttributeError: Layer layers.0.experts has no parameter 'w13_weight_scale' for it",
        "KeyError: 'layers.0.mlp.experts.0.down_proj.weight_scale'",
    ],
    "quantisation-mismatch": [
        "Value error, Unknown quantization method: novel. Must be one of",
        "Value error, ModelOpt currently only supports: ['FP8'] quantizations in vLLM.",
    ],
    "no-attention-backend": [
        "AssertionError: Sinks are only supported in FlashAttention 3",
        "ValueError: Selected backend FLASH_ATTN is not valid for this configuration. Reason: fp8",
    ],
    "no-quantised-backend": [
        "ValueError: moe_backend='demo' is not supported for NvFP4 MoE.",
        "NotImplementedError: No NvFp4 MoE backend supports the deployment configuration.",
    ],
    "mamba-cache": ["ValueError: max_num_seqs (256) exceeds available Mamba cache blocks (90)."],
    "kv-cache-too-small": ["ValueError: To serve at least one request with the max seq len"],
    "memory-profiling": ["AssertionError: Error in memory profiling. Initial free memory 9 GiB"],
    "harmony-vocabulary": ["openai_harmony.HarmonyError: error downloading or loading vocab file"],
    "generation-stalled": [throughput(0, running=1)],
    "checkpoint-exceeds-ram": [
        "and the checkpoint size (90.00 GiB) exceeds 90% of available RAM (20.00 GiB)."
    ],
    "rdma-no-path": [f"{NCCL} Call to ibv_modify_qp failed with 110 Connection timed out, on dev"],
    "rdma-address": [f"{NCCL} Call to ibv_modify_qp failed with 61 No data available, on dev"],
    "rdma-memory": [f"{NCCL} Call to ibv_reg_mr_iova2 failed with error Cannot allocate memory"],
    "rdma-transfer": [f"{NCCL} NET/IB: Got completion from peer 192.0.2.7<1> with status=12"],
    "nccl-versions": [f"{NCCL} Mismatched NCCL version detected : rank 1 version 22809"],
    "small-dev-shm": [
        "RuntimeError: Insufficient space in /dev/shm for a queue: 9 MiB required",
        "Error while creating shared memory segment /dev/shm/nccl-a (size 9), error: No space left "
        "on device (28)",
    ],
    "ray-placement": [f"{INFO} Waiting for creating a placement group of specs for 70 seconds."],
    "nccl-connect": [
        f"{NCCL} socketConnectCheck: connect to 192.0.2.7<9> returned No route to host, exceeded",
        f"{NCCL} socketStartConnect: Connect to 192.0.2.7<9> failed : Network is unreachable",
    ],
    "nccl-cuda-failure": [f"{NCCL} Cuda failure 1 'invalid argument'"],
    "needs-deep-gemm": [
        "RuntimeError: DeepGEMM backend is unavailable in the current vLLM environment",
        "RuntimeError: This op requires DeepGEMM to be installed.",
    ],
    "docker-permissions": ["permission denied while trying to connect to the docker API at unix"],
    "gloo-mesh": ["RuntimeError: Gloo connectFullMesh failed with no error"],
    "worker-timeout": ["TimeoutError: RPC call to sample_tokens timed out."],
    "nccl-error": ["RuntimeError: NCCL error: unhandled system error (run with NCCL_DEBUG=INFO)"],
    "worker-died": ["Worker proc VllmWorker-0 died unexpectedly (exit code: None), shutting down"],
    "worker-stalled": [f"{INFO} No available shared memory broadcast block found in 60 seconds."],
    "driver-too-old": [
        "RuntimeError: CUDA driver version is insufficient for CUDA runtime version"
    ],
    "no-device-type": ["RuntimeError: Failed to infer device type, please set the variable"],
    "gpu-lost": ["NVRM: Xid (PCI:000f:01:00): 119, Timeout waiting for RPC from GSP"],
    "memory-in-use": [
        "ValueError: Free memory on device cuda:0 (9/121 GiB) on startup is less than desired"
    ],
    "kernel-oom": [
        "Out of memory: Killed process 90 (VLLM::Worker) total-vm:9kB",
        'sending SIGTERM to process 90 uid 0 "VLLM::Worker": badness 990',
    ],
    "driver-out-of-memory": ["NVRM: Check failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051)"],
    "open-files": ["zmq.error.ZMQError: Too many open files"],
    "port-in-use": ["OSError: [Errno 98] Address already in use"],
    "cache-permissions": ["PermissionError: [Errno 13] Permission denied: '/home/a/.cache/vllm'"],
    "wrong-cpu": [
        "no matching manifest for linux/arm64/v8 in the manifest list entries",
        "exec /usr/bin/python3: exec format error",
        "WARNING: The requested image's platform (linux/386) does not match the detected host "
        "platform (linux/arm64) and no specific platform was requested",
    ],
    "crashed": ["Fatal Python error: Segmentation fault", "*** SIGSEGV received at time=9 ***"],
    "wrong-nccl": ["ImportError: /x/libtorch_cuda.so: undefined symbol: ncclDevCommCreate"],
    "cuda-12-wheel": ["OSError: libnvrtc.so.12: cannot open shared object file: No such file"],
    "cuda-library-missing": ["ImportError: libcudart.so.13: cannot open shared object file"],
    "cuda-versions-differ": ["RuntimeError: The detected CUDA version (13.0) mismatches the one"],
    "missing-system-library": ["ImportError: libnuma.so.1: cannot open shared object file"],
    "system-too-old": ["ImportError: /lib/libc.so.6: version `GLIBC_2.41' not found (required by"],
    "missing-operator": ["AttributeError: '_OpNamespace' '_moe_C' object has no attribute 'topk'"],
    "unresolved-requirements": ["error: No solution found when resolving dependencies"],
    "source-unreachable": ["error: RPC failed; curl 56 Recv failure: Connection reset by peer"],
    "missing-system-header": ['a.cu(1): catastrophic error: cannot open source file "numa.h"'],
    "missing-header": ["a.cpp:1:10: fatal error: cute/tensor.hpp: No such file or directory"],
    "unknown-attention-backend": ["ValueError: Unknown attention backend: 'FAST'. Valid options"],
    "undefined-symbol": ["ImportError: /x/_C.abi3.so: undefined symbol: _Z7demo_mmRN2at6TensorE"],
    "ssh-unreachable": [
        "ssh: connect to host 192.0.2.7 port 22: No route to host",
        "ssh: Could not resolve hostname spark2: Name or service not known",
    ],
    "ssh-refused": ["me@spark2: Permission denied (publickey).", "Host key verification failed."],
    "cuda-initialisation": [
        "RuntimeError: CUDA unknown error - this may be due to an incorrectly set up environment",
        "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable",
    ],
    "ray-memory-monitor": ["ray.exceptions.OutOfMemoryError: Task was killed"],
    "invalid-kernel-image": ["RuntimeError: Triton Error [CUDA]: device kernel image is invalid"],
    "flashinfer-old-toolkit": [
        "Failed to get device capability: RuntimeError('SM 12.1+ requires CUDA >= 12.9')."
    ],
    "flashinfer-no-architecture": ["RuntimeError: FlashInfer requires GPUs with sm75 or higher."],
    "kernel-shared-memory": [
        "RuntimeError: bfloat16 persistent_topk requires 128 KiB shared memory",
        "RuntimeError: Error in function 'Prefill': Unsupported max_mma_kv: 0",
    ],
    "kernel-shape": [
        "RuntimeError: pe_dim must be 64 or 0 for fp8_ds_mla",
    ],
    "kernel-workspace": [
        "RuntimeError: Buffer overflow when allocating memory for tmp_v with size 9",
        "AssertionError: Workspace is locked but 'demo' was not allocated",
    ],
    "kernel-arguments": [
        "TypeError: Mismatched number of arguments when calling: `plan(0: int)`",
        "RuntimeError: _C::demo() expected at most 3 argument(s) but received 4",
    ],
    "cuda-not-permitted": [
        "torch.AcceleratorError: CUDA error: operation not permitted",
    ],
    "uneven-split": [
        "ValueError: Input size per partition (96) must be divisible by group size (128)",
    ],
    "kv-cache-dtype": [
        "ValueError: fp8_e5m2 kv-cache is not supported with fp8 checkpoints.",
        "ValueError: --kv-cache-dtype nvfp4 requires the SM100 trtllm-gen FlashInfer path.",
    ],
    "kv-cache-blocks": [
        "ValueError: No common block size for 24 (demo).",
    ],
    "speculative-config": [
        "NotImplementedError: Unsupported speculative method: 'demo'",
    ],
    "no-pipeline-parallelism": [
        "NotImplementedError: Pipeline parallelism is not supported for this model.",
    ],
    "batch-too-small": [
        "ValueError: max_tokens_per_mm_item (900) is larger than max_num_batched_tokens",
    ],
    "no-tool-parser": [
        "TypeError: Error: --enable-auto-tool-choice requires --tool-call-parser",
    ],
    "missing-model-file": [
        "FileNotFoundError: No such file or directory: /m/model-2-of-3.safetensors",
    ],
    "tokenizer-files": [
        "OSError: Can't load image processor for 'org/model'.",
    ],
    "ray-too-few-gpus": [
        "Tensor parallel size (4) exceeds available GPUs (3).",
    ],
    "ray-versions": [
        "RuntimeError: Version mismatch: The cluster was started with:",
    ],
    "ray-head-unreachable": [
        "ConnectionError: Could not find any running Ray instance.",
    ],
    "foreign-address": [
        "zmq.error.ZMQError: Cannot assign requested address (addr='tcp://192.0.2.7:9')",
    ],
    "engine-start-timeout": [
        "TimeoutError: Timed out waiting for engine core processes to start.",
    ],
    "dependency-version": [
        "ImportError: demo<2 is required for a normal functioning of this module, but found "
        "demo==2.1.",
    ],
    "optional-package": [
        "ImportError: Please install demo via `pip install vllm[demo]`",
    ],
    "nvml-not-supported": [
        "pynvml.NVMLError_NotSupported: Not Supported",
    ],
    "host-memory": [
        "RuntimeError: unable to mmap 9 bytes from file <a>: Cannot allocate memory (12)",
    ],
    "docker-gpu-flag": [
        "invoking the NVIDIA Container Runtime Hook directly is not supported.",
    ],
    "container-name-in-use": [
        'Conflict. The container name "/demo" is already in use by container 0a1b2c.',
    ],
    "image-not-found": [
        "docker: Error response from daemon: pull access denied for demo",
    ],
    "patch-file-missing": ["Checking patch a/b.h...\nerror: a/b.h: No such file or directory"],
    "loader-memory": ["RuntimeError: buffer_size (900 B) exceeds device memory budget (400 B)"],
    "no-room-beside-weights": ["ValueError: No available memory for the cache blocks. Try more."],
    "transformers-too-new": [
        "AttributeError: DemoTokenizer has no attribute all_special_tokens_extended",
        "ValueError: 'demo' is already used by a Transformers config, pick another name.",
        "ImportError: cannot import name 'is_torch_fx_available' from 'transformers.utils' (/a.py)",
        "AttributeError: 'DynamicCache' object has no attribute 'seen_tokens'",
    ],
    "default-architecture": ["-- CUDA target architectures: 7.5"],
    "unknown-variable": [
        "WARNING 12-25 08:00:00 [interface.py:1707] Unknown vLLM environment variable detected: "
        "VLLM_ATTENTION_BACKEND"
    ],
}
ENDINGS = {
    "nodes-never-met": "sparkwheels: waiting for all 2 nodes to meet at 192.0.2.1, port 29600",
    "stalled-at-attention": "INFO 12-25 08:00:09 [cuda.py:551] Using FLASHINFER attention backend",
    "stalled-at-download": "INFO 12-25 08:00:09 [weight_utils.py:481] Using model weights format",
}


def finding(log):
    return explain(io.BufferedReader(io.BytesIO(log.encode() if isinstance(log, str) else log)))
