"""What a build does with the GPU. Scripts stand in for nvidia-smi and for a kernel's check."""

import os

import pytest

from smoke.test_checks import program
from sparkwheels import index
from sparkwheels.engines.host import HostEngine
from sparkwheels.publish.smoke import gpu
from sparkwheels.publish.smoke.checks import ChecksFailed, Scope
from sparkwheels.publish.smoke.report import summarise
from sparkwheels.recipes import pep517
from sparkwheels.recipes.base import Check
from sparkwheels.util.errors import Failure
from sparkwheels.workflows.releases import proving

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("server")]
KERNEL = """
def run(context):
    open({runs!r}, "a").write("x")
    assert open({verdict!r}).read() == "right", "wrong in /home/ada/model at 10.1.2.3"
    return "fine"
"""


class Machine:
    def __init__(self, folder):
        self.folder, self.runs, self.verdict = folder, folder / "runs", folder / "verdict"
        self.runs.touch()
        script = KERNEL.format(runs=str(self.runs), verdict=str(self.verdict))
        (folder / "kernel.py").write_text(script)

    def set(self, *, busy, kernel="right"):
        self.verdict.write_text(kernel)
        self.runs.write_text("")
        answer = f"NVIDIA GB10, 580.95.05, 12.1, {100 if busy else 90000}"
        program(self.folder, "nvidia-smi", f"#!/bin/sh\necho {answer}\n")

    def count(self):
        return len(self.runs.read_text())


@pytest.fixture
def machine(tmp_path, monkeypatch):
    check = Check("kernels", tmp_path / "kernel.py", "run", "has a right kernel")
    monkeypatch.setattr(pep517.Pep517, "checks", (check,))
    script = gpu.Sandbox.script
    monkeypatch.setattr(
        gpu.Sandbox, "script", lambda box, f: str(f) if f == check.script else script(box, f)
    )
    monkeypatch.setattr(gpu, "spare_memory", lambda: 100 << 30)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return Machine(tmp_path)


def gpus(home, release):
    return index.release_state(home, "demo", release.id).get("gpus", [])


def test_a_release_that_fails_on_the_gpu_stays_staged_even_once_that_is_busy(
    tiny,
    machine,
    home,
):
    machine.set(busy=False, kernel="wrong")
    with pytest.raises(ChecksFailed) as caught:
        tiny.build()
    machine.set(busy=True)
    with pytest.raises(Failure, match="has failed on this machine's GPU"):
        tiny.build()
    assert tiny.live() is None

    machine.set(busy=False)
    release = tiny.build().release
    assert tiny.live() == release
    assert gpus(home, release) == [
        {"gpu": "NVIDIA GB10", "driver": "580.95.05", "depth": "kernels"}
    ]

    def report(**changes):
        wheels = (release.wheels[0].model_copy(update=changes),)
        failure, shown = caught.value, release.model_copy(update={"wheels": wheels})
        return summarise(shown, Scope(), failure.others, failure.failed)

    public = report(recipe="vllm", name="vllm")
    assert "GPU: NVIDIA GB10, driver 580.95.05" in public
    assert "FAILED vllm has a right kernel" in public
    assert "wrong in ... at ..." in public
    assert not any(word in report() for word in ("tiny", "demo", "ada", "wrong in"))


def test_with_a_busy_gpu_the_first_server_checks_the_kernels_once(
    tiny,
    machine,
    home,
    monkeypatch,
):
    machine.set(busy=True)
    release = tiny.build().release
    assert (tiny.live(), gpus(home, release), machine.count()) == (release, [], 0)

    monkeypatch.setattr(proving, "ContainerEngine", lambda *_: HostEngine())
    machine.set(busy=False, kernel="wrong")
    with pytest.raises(Failure, match=f"release {release.id}: Smoke: tiny has a right kernel"):
        proving.prove_kernels_once(home, release, "image", "docker")
    machine.set(busy=False)
    for _ in range(2):
        proving.prove_kernels_once(home, release, "image", "docker")
    assert (len(gpus(home, release)), machine.count()) == (1, 1)
