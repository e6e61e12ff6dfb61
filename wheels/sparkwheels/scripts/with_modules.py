"""Run a command with a few more modules on Python's path, in an image that lacks them."""

from __future__ import annotations

import os
import sys
import tempfile
from pathlib import Path


def run(files: dict[str, str]) -> None:
    """Write the files, by their relative names, and become the command in this one's arguments."""
    folder = tempfile.mkdtemp(prefix="sparkwheels-")
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
    os.environ["PYTHONPATH"] = ":".join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
    os.execvp(sys.argv[1], sys.argv[1:])
