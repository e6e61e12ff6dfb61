"""What smoke does when a check hangs, and when there is no GPU. A script stands in for vLLM."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import SkipTest

import pytest

from sparkwheels.core.platforms import parse_cpu
from sparkwheels.publish.smoke.gpu import GpuUnavailable, find_gpu
from sparkwheels.recipes.vllm.serve_check import answers
from sparkwheels.recipes.vllm.serve_check.cases import CASES, HOPPER
from sparkwheels.recipes.vllm.serve_check.server import Completion, running_server
from sparkwheels.scripts import SCRIPTS

SERVER = """
import http.server, json, os, sys, time

def stuck_in_a_kernel():
    time.sleep(600)

class Api(http.server.BaseHTTPRequestHandler):
    def answer(self, body):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())
    def do_GET(self):
        self.answer({"data": [{"id": sys.argv[2]}]})
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "--hang" in sys.argv:
            stuck_in_a_kernel()
        count = 0 if "--mute" in sys.argv else asked["max_tokens"]
        if "--nan" in sys.argv:
            return self.send_error(400, "nan is not JSON compliant")
        found = {"tokens": ["token_id:7"] * count, "token_logprobs": [-1.0] * count}
        self.answer({"choices": [{"index": 0, "logprobs": found}]})

assert "--crash" not in sys.argv
if "--compile" in sys.argv:
    print("Building JIT module fused_moe_120; this can take several minutes", flush=True)
    sys.exit(os.system(os.environ["FLASHINFER_NVCC"]) != 0)
http.server.HTTPServer(("127.0.0.1", int(sys.argv[-1].partition("=")[2])), Api).serve_forever()
"""


def program(folder, name, text):
    (folder / name).write_text(text)
    (folder / name).chmod(0o755)


def call(tmp_path, script, function, seconds, **context):
    context = json.dumps({"model": "otter", "seconds": seconds, **context})
    argv = [
        sys.executable,
        "-P",
        SCRIPTS / "run_check.py",
        script,
        function,
        str(seconds + 60 * (function == "serve_model")),
        context,
        "result",
    ]
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    return subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("flags", "seconds", "expected"),
    [
        ([], 60, None),
        (["--mute"], 60, "asked for 32 tokens, and got 0"),
        (["--nan"], 60, "vllm serve answered 400"),
        (["--crash"], 60, "vllm serve ended with status 1"),
        (["--hang"], 4, "in stuck_in_a_kernel"),
    ],
)
@pytest.mark.slow
def test_serving(tmp_path, flags, seconds, expected):
    program(tmp_path, "vllm", f"#!{sys.executable}\n{SERVER}")
    done = call(tmp_path, answers.__file__, "serve_model", seconds, flags=flags)
    if expected:
        assert done.returncode == 1
        assert expected in done.stderr
    else:
        assert json.loads(Path(tmp_path, "result").read_text()) == ["passed", "32 tokens"]


def test_a_module_that_the_cache_lacks_is_not_compiled(tmp_path, monkeypatch):
    program(tmp_path, "vllm", f"#!{sys.executable}\n{SERVER}")
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with (
        pytest.raises(SkipTest, match="the jit-cache lacks fused_moe_120"),
        running_server(["otter", "--compile"], 60, may_compile=False),
    ):
        pass


@pytest.mark.parametrize(
    ("case", "gpu", "error", "passes"),
    [
        ("eager", (12, 1), 0.01, True),
        ("eager", (12, 1), 0.2, False),  # A GB10 runs the same kernels, so the same limit holds.
        ("nvfp4", HOPPER, 0.3, False),
        ("nvfp4", (12, 1), 0.3, True),  # What 4-bit activations cost. No Hopper has them.
        ("nvfp4", (12, 1), 1.1, False),  # What empty experts cost.
        ("nvfp4", (12, 1), float("nan"), False),
    ],
)
def test_only_measured_kernels_are_held_to_a_measured_limit(case, gpu, error, passes):
    errors = answers.measure_errors([Completion([1], [2, 3], [-1, -2])], [[error - 1, -2 - error]])
    assert errors.are_within(CASES[case].limit_on(gpu)) == passes


def test_a_check_that_hangs_fails_with_its_stack(tmp_path):
    (tmp_path / "slow.py").write_text("import time\ndef dawdle(context): time.sleep(600)")
    done = call(tmp_path, "slow.py", "dawdle", 1)
    assert done.returncode == 1
    assert "in dawdle" in done.stderr


@pytest.mark.parametrize(
    ("answer", "arch", "expected"),
    [
        (None, "12.1a", "no NVIDIA driver"),
        ("exit 9", "12.1a", "finds no GPU"),
        ("echo NVIDIA H100, 580.1, 9.0, 81000", "12.1a", "this GPU is 9.0"),
        ("echo NVIDIA GB10, 580.1, 12.1, [N/A]", "12.0a", "this GPU is 12.1"),
        ("echo NVIDIA GB10, 575.1, 12.1, [N/A]", "12.1a", "the release needs 580"),
        ("echo NVIDIA GB10, 580.1, 12.1, [N/A]", "12.0f", None),
    ],
)
def test_why_kernels_are_skipped(tmp_path, monkeypatch, answer, arch, expected):
    monkeypatch.setenv("PATH", str(tmp_path))
    if answer:
        program(tmp_path, "nvidia-smi", f"#!/bin/sh\n{answer}\n")
    release = SimpleNamespace(arch=[arch], cpu=parse_cpu(), driver=580)
    if expected:
        with pytest.raises(GpuUnavailable, match=expected):
            find_gpu(release)
    else:
        assert (find_gpu(release).name, find_gpu(release).free_bytes) == ("NVIDIA GB10", None)
