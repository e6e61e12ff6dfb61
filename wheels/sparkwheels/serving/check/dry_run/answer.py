"""What a dry run found out. sparkwheels reads these values back from JSON."""

from dataclasses import dataclass, field
from typing import Literal, get_args

Topic = Literal[
    "flag",
    "variable",
    "plugin",
    "model-type",
    "remote-code",
    "architecture",
    "quantization",
    "package",
    "config",
    "memory",
    "kernel",
    "unchecked",
]
# The parts of an answer. Each is answered, or not, on its own.
Stage = Literal["flags", "model", "weights", "kernels", "memory", "context", "server"]
STAGES: tuple[Stage, ...] = get_args(Stage)


@dataclass(frozen=True)
class Remark:
    topic: Topic
    message: str
    subject: str = ""  # The flag, variable, architecture or package in question.
    similar: tuple[str, ...] = ()  # Names that vLLM does know.


@dataclass(frozen=True)
class LoadedModule:
    """One of FlashInfer's compiled modules, which the server would load."""

    files: int
    cached: bool


@dataclass
class Memory:
    """Bytes on each node, and context lengths in tokens."""

    nodes: int
    budget: int  # All that vLLM may take for the next three.
    weights: int
    working: int  # Activations, workspaces, and an allowance for CUDA's graphs and libraries.
    kv_cache: int  # What is left for it, or what the flags give it.
    context: int  # What the flags ask for, or else the model's limit.
    longest_context: int | None = None  # That fits, up to the model's limit. None if not known.
    rough: bool = False
    available: int = 0  # All that is left beside the system and `host`, whatever the flags say.
    host: int = 0  # vLLM's own processes, where they share the GPU's memory.
    compilers: int = 0  # The same, for the compilers of missing modules. `judge` works it out.


@dataclass
class Answer:
    vllm: str = ""
    answered: list[Stage] = field(default_factory=list)
    failures: dict[Stage, str] = field(default_factory=dict)  # Why a stage was not answered.
    problems: list[Remark] = field(default_factory=list)  # Each stops the server from starting.
    warnings: list[Remark] = field(default_factory=list)
    architecture: str = ""
    quantization: str = ""
    attention: list[str] = field(default_factory=list)
    modules: dict[str, LoadedModule] = field(default_factory=dict)
    run_time: list[str] = field(default_factory=list)  # Kernels that no jit-cache can hold.
    memory: Memory | None = None
