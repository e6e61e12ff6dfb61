"""Failures that are told apart by the lines around them, our own among them."""

import subprocess
import sys

import pytest

from explain.logs import AFTERMATH, finding
from sparkwheels.engines import Sandbox
from sparkwheels.engines.host import HostEngine
from sparkwheels.explain import explain_nodes
from sparkwheels.publish.smoke.checks import with_driver_stub
from sparkwheels.scripts import SCRIPTS
from sparkwheels.util import process

OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.00 GiB.\n"
STUB_WARNING = "/x/cuda.py:9: UserWarning: CUDA initialization: CUDA driver is a stub library\n"
MODEL_CODE = "/root/.cache/huggingface/modules/transformers_modules/demo/modeling.py"
NODE_LOST = "sparkwheels: stopping, because another node has stopped or cannot be reached\n"


def traceback(*functions, file="a.py"):
    frames = (f'  File "{file}", line 1, in {function}\n    pass\n' for function in functions)
    return f"Traceback (most recent call last):\n{''.join(frames)}"


CASES = [
    ("weights-too-large", traceback("load_model", "empty") + OUT_OF_MEMORY + AFTERMATH, "nodes"),
    ("gpu-memory", traceback("execute_model", "empty") + OUT_OF_MEMORY, "who holds it"),
    ("mod-lacks-program", "./run.sh: 2: jq: not found\nmod a failed with status 127", "no jq"),
    ("mod-failed", "error: patch failed: a.py:3\nmod a failed with status 1", "--skip-mod a"),
    ("mod-failed", "mod a failed: `patch -p1` did not apply to b.py", "--skip-mod a"),
    ("mod-failed", "cp: No space left on device\nmod a failed with status 1", "disk is full"),
    ("check-timeout", f"{STUB_WARNING}Timeout (0:01:00)!\nThread 0x1:", "--timeout"),
    ("node-lost", NODE_LOST, "models.status"),
    (
        "model-code-too-old",
        traceback("<module>", file=MODEL_CODE)
        + "ImportError: cannot import name 'Gone' from 'transformers.utils' (/a.py)",
        "too new",
    ),
]


@pytest.mark.parametrize(("name", "log", "advice"), CASES, ids=[case[0] for case in CASES])
def test_the_surrounding_lines_decide(name, log, advice):
    found = finding(log)
    assert found.signature == name
    assert advice in found.describe()


def test_a_real_checks_timeout_is_not_blamed_on_our_own_stub(tmp_path):
    (tmp_path / "check.py").write_text("import time\ndef slow(_): time.sleep(60)\n")
    check = [sys.executable, SCRIPTS / "run_check.py", tmp_path / "check.py", "slow", "0.1", "{}"]
    sandbox = Sandbox(HostEngine(), tmp_path, tmp_path / "log")
    argv = with_driver_stub(sandbox, "/cuda", [*map(str, check), "result"])
    start = f"$ {process.quote(argv)}\n{STUB_WARNING}"
    assert finding(start) is None
    assert finding(STUB_WARNING).signature == "driver-mismatch"
    found = finding(start + subprocess.run(argv, capture_output=True, text=True).stderr)
    assert found.signature == "check-timeout"
    assert "driver" not in found.describe()


def test_a_node_that_we_stopped_is_not_the_one_that_failed():
    assert explain_nodes({"head": NODE_LOST, "worker": OUT_OF_MEMORY}).node == "worker"
