"""Call one smoke check, and write its result. If it hangs, dump every thread's stack and fail.

A check returns a few words on what it found. It raises `AssertionError` if it finds a wrong
result, and `unittest.SkipTest` if it cannot judge.
"""

import faulthandler
import json
import sys
import traceback
from importlib import import_module
from pathlib import Path
from types import ModuleType
from unittest import SkipTest


def main(script: str, function: str, seconds: str, context: str, result: str) -> None:
    faulthandler.enable()
    faulthandler.dump_traceback_later(float(seconds), exit=True)
    # Make its folder a package, so that it can import its neighbours and they shadow nothing.
    sys.modules["smoke_checks"] = package = ModuleType("smoke_checks")
    package.__path__ = [str(Path(script).absolute().parent)]
    module = import_module(f"smoke_checks.{Path(script).stem}")
    try:
        outcome = ["passed", getattr(module, function)(json.loads(context))]
    except SkipTest as reason:
        outcome = ["skipped", str(reason)]
    except AssertionError as error:
        traceback.print_exc()
        outcome = ["failed", str(error) or traceback.format_exc()]
    Path(result).write_text(json.dumps(outcome))


if __name__ == "__main__":
    main(*sys.argv[1:])
