"""Compile FlashInfer's modules by name, into the cache in which vLLM will look for them.

It runs in a runtime image through `ScriptCall`.
"""

import os
import sys
import traceback
from typing import Any


def build(generator: str, most_jobs: dict[str, int]) -> None:
    """Build each module with at most that many compilers. `generator` is by_name.py's source."""
    import flashinfer.aot  # noqa: F401 (it imports every module's generator)

    by_name: dict[str, Any] = {}
    exec(generator, by_name)
    failed = False
    for number, (name, memory_allows) in enumerate(most_jobs.items(), 1):
        jobs = min(memory_allows, len(os.sched_getaffinity(0)))
        print(f"sparkwheels: {number} of {len(most_jobs)}, with {jobs} job(s): {name:.50}")
        os.environ["MAX_JOBS"] = str(jobs)
        try:
            spec = by_name["generate"](name) or by_name["modules_without_arguments"]()[name]
            spec.build(verbose=True, need_lock=True)
        except Exception:  # FlashInfer refuses with errors of any type.
            traceback.print_exc(limit=0)
            failed = True
    sys.exit(failed)
