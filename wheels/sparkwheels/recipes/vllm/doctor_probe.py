"""Reads the installed vLLM without importing it. It runs in the Python under examination."""

from __future__ import annotations

import ast
import os
from importlib import util
from pathlib import Path
from typing import Any


def location(module: str) -> str | None:
    spec = util.find_spec(module)
    return next(iter(spec.submodule_search_locations or ()), spec.origin) if spec else None


def shadowing_triton_kernels() -> str | None:
    """Return where another triton_kernels is, if vLLM has a copy of its own."""
    has_own = os.path.isdir(f"{location('vllm')}/third_party/triton_kernels")
    return location("triton_kernels") if has_own else None


def variables() -> dict[str, Any]:
    """Return the VLLM_* names that are set, and those that vLLM knows or has removed."""
    tables: dict[str, dict[object, object]] = {}
    for node in ast.parse(Path(location("vllm") or "", "envs.py").read_bytes()).body:
        if isinstance(node, (ast.Assign, ast.AnnAssign)) and isinstance(node.value, ast.Dict):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            tables[getattr(target, "id", "")] = {
                key.value: value.value if isinstance(value, ast.Constant) else ""
                for key, value in zip(node.value.keys, node.value.values, strict=True)
                if isinstance(key, ast.Constant)
            }
    return {
        "set": [name for name in os.environ if name.startswith("VLLM_")],
        "known": list(tables.get("environment_variables", ())),
        "removed": tables.get("removed_environment_variables", {}),
    }
