"""The check's memory figures beside vLLM's own, on a real GPU.

python benchmarks/model_memory.py [NAME...]

Run it where a release is installed, as in its image. It needs nothing else of sparkwheels than
the folder dry_run. vLLM fills the weights at random, and gets a share of the GPU that is too
small for the model's whole context. The engines start side by side, and each is shown only its
own use of memory, as NVML counts it.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CHECK = Path(__file__).absolute().parents[1] / "wheels/sparkwheels/serving/check"
GIB = 1 << 30
BUDGET = 18 * GIB
SIZES = ("weights", "working", "host_growth")
COMMON = {"dtype": "bfloat16", "head_dim": 128, "max_position_embeddings": 1 << 21}
QWEN = COMMON | {"vocab_size": 151936, "hidden_size": 2048, "num_attention_heads": 32}
EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
MODELS: dict[str, dict[str, Any]] = {
    "dense": QWEN
    | {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "num_hidden_layers": 16}
    | {"hidden_size": 4096, "intermediate_size": 12288, "num_key_value_heads": 8},
    "moe": QWEN
    | {"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe", **EXPERTS}
    | {"num_hidden_layers": 8, "num_key_value_heads": 4},
    "hybrid": QWEN
    | {"architectures": ["NemotronHForCausalLM"], "model_type": "nemotron_h", "hidden_size": 4096}
    | {"num_hidden_layers": 12, "hybrid_override_pattern": "M-M-*-" * 2, "num_key_value_heads": 8},
}
FLAGS = (
    "--skip-tokenizer-init --load-format dummy --max-model-len auto --max-num-seqs 16 "
    "--max-num-batched-tokens 8192 --moe-backend triton"
)


def resident_bytes() -> int:
    """Return this process's memory on the host, less the files that it maps."""
    import psutil

    usage = psutil.Process().memory_info()
    return int(usage.rss - usage.shared)


def start_engine(*arguments: str) -> None:
    """Start vLLM's engine in this process, and print its figures as the last line."""
    import torch
    from vllm.engine.arg_utils import EngineArgs
    from vllm.third_party import pynvml
    from vllm.utils.argparse_utils import FlexibleArgumentParser
    from vllm.v1.engine.core import EngineCore
    from vllm.v1.executor import Executor

    total = torch.cuda.mem_get_info()[1]

    host: list[int] = []  # The first is from when vLLM begins to count.

    def as_if_alone(device: object = None) -> tuple[int, int]:
        host.append(resident_bytes())
        pynvml.nvmlInit()
        users = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
        (own,) = (user.usedGpuMemory for user in users if user.pid == os.getpid())
        return total - own, total

    torch.accelerator.get_memory_info = torch.cuda.mem_get_info = as_if_alone
    parsed = EngineArgs.add_cli_args(FlexibleArgumentParser()).parse_args(list(arguments))
    config = EngineArgs.from_cli_args(parsed).create_engine_config()
    engine = EngineCore(config, Executor.get_class(config), False)
    runner = engine.model_executor.driver_worker.worker.model_runner
    weights, kv_cache = runner.model_memory_usage, runner.extensible_kv_cache.physical_bytes
    figures = {"weights": weights, "working": BUDGET - weights - kv_cache}
    figures["host_growth"] = resident_bytes() - host[0]
    print(json.dumps(figures | {"longest_context": config.model_config.max_model_len}), flush=True)
    os._exit(0)


def measure(folder: Path, arguments: list[str]) -> dict[str, int]:
    argv = [sys.executable, __file__, "--engine", "--model", *arguments]
    with (log := folder / "engine.log").open("w") as output:
        subprocess.run(argv, stdout=output, stderr=output, check=True)
    return dict(json.loads(log.read_text().splitlines()[-1]))


def predict(folder: Path, arguments: list[str], gpu: dict[str, Any]) -> dict[str, int]:
    memory = {"total": gpu["total_memory"], "system": 0, "host": 0}
    request = {"gpu": gpu, "memory": memory, "questions": [arguments]}
    (folder / "request.json").write_text(json.dumps(request))
    path = f"{CHECK}:{os.environ.get('PYTHONPATH', '')}"
    env = os.environ | {"PYTHONPATH": path, "TORCHDYNAMO_DISABLE": "1", "OMP_NUM_THREADS": "1"}
    with (folder / "check.log").open("w") as log:
        argv = [sys.executable, "-P", "-m", "dry_run", str(folder)]
        subprocess.run(argv, env=env, stdout=log, stderr=log, check=True)
    answer = json.loads((folder / "0.json").read_text())
    if answer["failures"] or answer["problems"]:
        raise RuntimeError(answer)
    return dict(answer["memory"])


def main() -> None:
    import torch

    properties = torch.cuda.get_device_properties(0)
    fields = "name major minor total_memory multi_processor_count shared_memory_per_block_optin"
    gpu = {name: getattr(properties, name) for name in [*fields.split(), "is_integrated"]}
    flags = [*FLAGS.split(), f"--gpu-memory-utilization={BUDGET / gpu['total_memory']}"]
    root = Path(tempfile.mkdtemp(prefix="model-memory-"))
    print(f"{gpu['name']}; the logs are in {root}")
    jobs = {}
    with ThreadPoolExecutor(2 * len(MODELS)) as pool:
        for name in sys.argv[1:] or MODELS:
            (model := root / name / "models").mkdir(parents=True)
            (model / "config.json").write_text(json.dumps(MODELS[name]))
            jobs[name, "check"] = pool.submit(predict, root / name, [str(model), *flags], gpu)
            jobs[name, "vLLM"] = pool.submit(measure, root / name, [str(model), *flags])
        for (name, source), job in jobs.items():
            if error := job.exception():
                print(f"{name:8}{source:7}failed: {error}")
                continue
            found = job.result()
            sizes = [f"{part} {found[part] / GIB:.2f} GiB" for part in SIZES if part in found]
            print(f"{name:8}{source:7}{', '.join(sizes)}, context {found['longest_context']}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--engine"]:
        start_engine(*sys.argv[2:])
    main()
