"""The tutorial's commands, run by a shell in a real engine. A script stands in for vLLM."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gitserver import write_files
from serving.hub import MODEL, open_hub
from support import CHECKOUT, free_port
from workspace import started

pytestmark = [pytest.mark.network, pytest.mark.slow]
PROJECT = """\
[build-system]
requires = ["flit_core"]
build-backend = "flit_core.buildapi"

[project]
name = "vllm"
version = "1"
description = "A `vllm` command that needs no GPU"
scripts = { vllm = "stand_in:main" }

[tool.flit.module]
name = "stand_in"
"""
MAIN = """\
import runpy, sys

def main():
    sys.stdout.reconfigure(line_buffering=True)
    runpy.run_module("stand_in.serve")
"""


@pytest.fixture
def shell(home, tmp_path, tmp_path_factory):
    """Run commands where `quick` is a small profile, and `first-try` a model on a loopback Hub."""
    started("docker", home, tmp_path_factory)
    port = free_port()
    files = {
        "pins/quick.toml": '[components.server]\npath = "server"\n',
        "server/pyproject.toml": PROJECT,
        "server/stand_in/__init__.py": MAIN,
        "server/stand_in/serve.py": (CHECKOUT / "tests/serving/stand_in_vllm.py").read_text(),
        "recipes/first-try.yaml": f"model: {MODEL}\ndefaults: {{port: {port}}}\n",
    }
    write_files(tmp_path, files)
    with open_hub() as hub:
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        env = os.environ | {"PATH": path, "HF_ENDPOINT": hub.url, "HF_HOME": str(tmp_path / "hf")}

        def run(commands):
            argv = ["sh", "-exc", commands.replace(":8000", f":{port}")]
            return subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)

        yield run
        run("sparkwheels models.stop all")


def test_the_first_hour_ends_with_an_answer(shell):
    page = (CHECKOUT / "docs/guides/first-hour.md").read_text()
    # The `console` block, which installs sparkwheels as root, is left out.
    check_the_machine, *blocks = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    assert re.search(r"engine +ok", shell(check_the_machine).stdout)

    # A script cannot be asked about a model, and an unanswered check fails.
    done = shell("".join(blocks).replace("sparkwheels models.check", "! sparkwheels models.check"))
    assert done.returncode == 0, done.stderr
    assert '"text": "well well' in done.stdout
    assert "generated a token" in done.stdout
