"""A small stand-in for vLLM, built through both of its recipes with real CMake, nvcc and ptxas."""

import json
from pathlib import Path

import pytest

from audit.samples import audit
from packageserver import PackageServer
from recipes.ptx_samples import CORE, FA2, FA3, offer_tools, offer_vllm, vllm_from_source
from workspace import member

pytestmark = [pytest.mark.network, pytest.mark.slow]

# Keeps the set from being published, since its smoke test needs the real vLLM.
UNBUILT = '[components.unbuilt]\nrecipe = "cuda-home"\n'
RELEASE = '[components.vllm]\nrecipe = "vllm-release"\nwheel = "vllm==1.0"\nptx = "jit"\n'
PATCHED = 'patches = ["greeting.patch"]\n'
PATCH = """\
--- a/vllm/__init__.py
+++ b/vllm/__init__.py
@@ -1 +1 @@
-GREETING = "plain"
+GREETING = "patched"
"""
STRAY = f"--- /dev/null\n+++ b/{FA2}\n@@ -0,0 +1 @@\n+left by an editable install\n"


@pytest.fixture
def build(workspace):
    workspace.write("patches/greeting.patch", PATCH)
    workspace.write("patches/stray.patch", STRAY)
    with PackageServer() as index:
        index.add_installed("build", "packaging", "pyproject_hooks")
        index.add_wheel("cuda-toolkit", "13.0.0")  # These two are empty: the host's are used.
        index.add_wheel("ninja", "1.0")
        offer_tools(index)
        offer_vllm(index)

        def build(component):
            workspace.profile(UNBUILT + component)
            result = workspace.run("wheels.vllm", env=index.env)
            [wheel] = result["wheels"]
            return wheel, result["compiles"]["files"]

        yield build


def verdicts(wheel):
    """Each library's fatbins, as a GB10 with driver 580 would take them."""
    report = audit(Path(wheel["path"]))
    assert report.findings == ()
    libraries = report.wheels[0].libraries
    return {library.path: [f.verdict for f in library.on["12.1a"].each] for library in libraries}


def test_the_release_is_repacked_with_loadable_ptx(build):
    wheel, steps = build(RELEASE)
    assert verdicts(wheel) == {CORE: ["jit", "native"], FA2: ["jit", "jit"]}
    assert steps == 5  # ptxas for each of three fatbins, and cuobjdump for each of two libraries.
    assert wheel["action"] == "repacked"
    assert wheel["version"] in member(wheel, "vllm/_version.py")
    left_out, lowered = json.loads(member(wheel, "sparkwheels.json"))["notes"]
    assert Path(FA3).name.partition(".")[0] in left_out
    assert lowered.startswith("_C_stable_libtorch, _vllm_fa2_C: upstream's PTX, lowered")
    assert wheel["notes"] == [left_out, lowered]

    patched, steps = build(RELEASE + PATCHED)
    assert (steps, member(patched, "vllm/__init__.py")) == (0, 'GREETING = "patched"\n')
    assert verdicts(patched) == verdicts(wheel)


def test_the_source_is_compiled_and_the_externals_are_made_native(build):
    wheel, steps = build(vllm_from_source())
    assert verdicts(wheel) == {CORE: ["native"], FA2: ["native", "native"]}
    assert steps == 4  # nvcc, ptxas for each of the two attention fatbins, and cuobjdump.
    assert member(wheel, "vllm/vllm-rs") == "#!/bin/sh\n"
    assert wheel["notes"][-1].startswith("_vllm_fa2_C: kernels compiled from upstream's PTX")

    patched, steps = build(vllm_from_source() + PATCHED)
    assert (steps, member(patched, "vllm/__init__.py")) == (0, 'GREETING = "patched"\n')

    # A library that lies in the tree does not take the place of upstream's.
    with_stray, _ = build(vllm_from_source() + 'patches = ["stray.patch"]\n')
    assert verdicts(with_stray) == verdicts(wheel)

    # Another recipe finds the attention fatbins kept, and compiles only the one that it adds.
    repacked, steps = build(RELEASE.replace("jit", "native"))
    assert verdicts(repacked) == {CORE: ["native", "native"], FA2: ["native", "native"]}
    assert steps == 3
