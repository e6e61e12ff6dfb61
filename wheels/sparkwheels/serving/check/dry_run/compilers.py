"""Stand in for the compilers that vLLM calls as it runs, and note what each was asked for."""

import importlib.util
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch

from . import internals
from .answer import Answer, LoadedModule
from .stand_ins import Inert, returning


def intercept(answer: Answer) -> None:
    """From now on nothing is compiled or launched, and `answer` records each request."""

    def note(name: str) -> Inert:
        if name not in answer.run_time:
            answer.run_time.append(name)
        return Inert()

    _intercept_flashinfer(answer, note)
    _intercept_triton(note)
    if importlib.util.find_spec("cutlass"):
        _intercept_cute_dsl(note)
    if spec := importlib.util.find_spec("tilelang"):
        _intercept_tilelang(spec, note)
    with suppress(internals.Moved):
        _intercept_b12x(note)


def add_shorter_drafts(answer: Answer) -> None:
    """XQA has a module for each number of tokens in a step. We ran only the greatest."""
    for name, module in list(answer.modules.items()):
        if match := re.fullmatch(r"(xqa_.*_True_spec_q_seq_len_)(\d+)(.*)", name):
            for length in range(2, int(match[2])):
                spec = internals.find("ModuleSpec")(
                    f"{match[1]}{length}{match[3]}", [], [], [], [], []
                )
                answer.modules[spec.name] = LoadedModule(module.files, spec.is_aot)


def _intercept_flashinfer(answer: Answer, note: Callable[[str], Inert]) -> None:
    def build_and_load(spec: Any) -> Inert:
        if not hasattr(spec, "sources"):
            return note("CuTe-DSL")
        answer.modules[spec.name] = LoadedModule(len(spec.sources), spec.is_aot)
        return Inert()

    def run_sparse_mla(query: Any, *args: Any, **options: Any) -> Any:
        """Its plan comes from the compiled module, so its Python cannot run without that."""
        internals.find("load_sparse_mla")()
        return query.new_empty(query.shape[:2], dtype=torch.float32)

    internals.replace("load_module", build_and_load)
    with suppress(internals.Moved):  # Then a model that needs it fails in its place.
        internals.replace("run_sparse_mla", run_sparse_mla)


def _intercept_b12x(note: Callable[[str], Inert]) -> None:
    """Its attention plans by the contents of tensors, which ours lack. It loads no module."""

    def forward(*args: Any, output: Any = None, **options: Any) -> Any:
        note("CuTe-DSL")
        return output

    internals.replace("attend_with_b12x", forward)


def _intercept_triton(note: Callable[[str], Inert]) -> None:
    from triton import Config
    from triton.runtime import Autotuner, JITFunction

    kernel = Inert(n_regs=64, metadata=Inert(shared=0))  # Some callers size their grid by these.

    def launch(*args: Any, **kwargs: Any) -> Inert:
        note("Triton")
        return kernel

    JITFunction.run = Autotuner.run = launch
    Autotuner.best_config = Config({})


def _intercept_cute_dsl(note: Callable[[str], Inert]) -> None:
    from cutlass import cute

    def compile_kernel(*args: Any, **kwargs: Any) -> Inert:
        note("CuTe-DSL")
        return Inert(__ptx__="ret;")  # FlashInfer looks through it for unsupported instructions.

    type(cute.compile).__call__ = compile_kernel
    cute.runtime._Tensor = returning(Inert())


def _intercept_tilelang(spec: Any, note: Callable[[str], Inert]) -> None:
    def jit(function: Any = None, **options: Any) -> Any:
        return jit if function is None else lambda *args, **kwargs: note("TileLang")

    module: Any = Inert(__spec__=spec, jit=jit, language=Inert())
    sys.modules.update({"tilelang": module, "tilelang.language": module.language})
