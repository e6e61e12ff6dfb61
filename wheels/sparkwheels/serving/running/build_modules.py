"""Compile FlashInfer's modules by name, into the cache in which vLLM will look for them.

It runs in a runtime image through `ScriptCall`.
"""

import os
import sys
import traceback
from fnmatch import fnmatch
from typing import Any

MemoryCosts = list[tuple[str, int]]  # Globs of object files, and the bytes to compile one.


def build(names: list[str], budget: int, costs: MemoryCosts, generator: str) -> None:
    """Build each module with as many compilers as fit. `generator` is by_name.py's source."""
    import flashinfer.aot  # noqa: F401 (it imports every module's generator)

    by_name: dict[str, Any] = {}
    exec(generator, by_name)
    failed = False
    for number, name in enumerate(names, 1):
        try:
            spec = by_name["generate"](name) or by_name["modules_without_arguments"]()[name]
            largest = max(_memory(f"{name}/_{path.stem}.cuda.o", costs) for path in spec.sources)
            jobs = max(1, min(budget // largest, len(os.sched_getaffinity(0))))
            print(f"sparkwheels: module {number} of {len(names)}, {jobs} job(s): {name:.48}")
            os.environ["MAX_JOBS"] = str(jobs)
            spec.build(verbose=True, need_lock=True)
        except Exception:  # FlashInfer refuses with errors of any type.
            traceback.print_exc(limit=0)
            failed = True
    sys.exit(failed)


def _memory(output: str, costs: MemoryCosts) -> int:
    return next(memory for glob, memory in costs if fnmatch(output, glob))
