"""Time `models.check`, for a new question and for a repeated one.

python benchmarks/model_check.py [--profile quick] [MODEL...]

Each MODEL is written as in a profile's `models`, with any flags for vLLM.
"""

import argparse
import json
import shlex
import subprocess
import sys
import time
from typing import Any

from sparkwheels.util import console

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "gpt-oss-120b", "qwen3.6-35b-a3b-nvfp4"]


def check(profile: str, model: str, flags: list[str]) -> tuple[float, dict[str, Any]]:
    """Return the real command's wall time and answer."""
    argv = [sys.executable, "-m", "sparkwheels", "models.check", model, "--profile", profile]
    start = time.monotonic()
    done = subprocess.run([*argv, "--json", "--", *flags], stdout=subprocess.PIPE)
    return time.monotonic() - start, json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", default="quick")
    parser.add_argument("models", nargs="*", default=MODELS)
    given = parser.parse_args()
    rows = []
    for model, *flags in map(shlex.split, given.models):
        flags += ["--served-model-name", str(time.time_ns())]  # So that no answer was kept.
        first, answer = check(given.profile, model, flags)
        again, _ = check(given.profile, model, flags)
        rows.append((model, f"{first:.0f} s", f"{again:.1f} s", answer["ok"]))
    console.show(console.table(("model", "new", "repeated", "ok"), rows))


if __name__ == "__main__":
    main()
