"""The jit-cache recipe, on a stand-in for FlashInfer. None of this needs root or a container."""

import ctypes
import json
import re
import shutil

import pytest

from gitserver import read_files
from packageserver import PackageServer
from recipes.upstream_bench import Bench, contents
from sparkwheels.builder import usage
from sparkwheels.recipes.flashinfer import kernel_check, serving
from sparkwheels.recipes.flashinfer.listing import by_name
from support import FIXTURES, need

PROFILE = """
[components.flashinfer]
recipe = "flashinfer"
path = "flashinfer"

[components.flashinfer-jit-cache]
recipe = "flashinfer-jit-cache"
needs = ["flashinfer"]
modules = {modules}

[components.flashinfer-cubin]
recipe = "flashinfer-cubin"
needs = ["flashinfer"]
cubins = "none"
mirror = "/nowhere"

[components.unbuilt] # Keeps the set from being published, which needs GPU code.
wheel = "other==1.0"
"""
PREFILL, *XQA = serving.Attention(128, 6, longest_query=4).modules()


@pytest.fixture
def build(tmp_path):
    need(shutil.which("ninja") and shutil.which("g++"), "ninja and g++")
    with PackageServer() as index:
        bench = Bench(tmp_path / "workspace", index)
        index.add_wheel("cuda-toolkit", "13.0.0")
        index.add_wheel("ninja", "1.0")  # Empty: the host's is used.
        index.add_wheel("other", "1.0")
        files = read_files(FIXTURES / "jit-cache-stand-in")
        bench.write({f"flashinfer/{name}": text for name, text in files.items()})

        def build(*modules, status=0):
            bench.write({"pins/demo.toml": PROFILE.format(modules=json.dumps(modules))})
            return bench.run("wheels.flashinfer", status=status)

        yield build


def wheels(done):
    return {wheel["component"]: wheel for wheel in json.loads(done.stdout)["wheels"]}


def values(wheel, folder):
    """Load each module of a jit-cache, and return what its function returns."""
    found = {}
    for member, data in contents(wheel).items():
        if match := re.fullmatch(r"flashinfer_jit_cache/jit_cache/(\w+)/\1\.so", member):
            (library := folder / f"{wheel['key']}-{match[1]}.so").write_bytes(data)
            found[match[1]] = ctypes.CDLL(str(library)).value()
    return found


@pytest.mark.slow
def test_modules_are_built_by_name_and_none_is_compiled_twice(build, home, tmp_path):
    first = wheels(build("n*", XQA[0], XQA[2]))
    cache = first["flashinfer-jit-cache"]
    assert values(cache, tmp_path) == {"norm": 2, XQA[0]: 768, XQA[2]: 768}
    cubin = [name for name in contents(first["flashinfer-cubin"]) if ".dist-info" not in name]
    assert cubin == ["flashinfer_cubin/__init__.py"]
    before = set(home.parts.iterdir())

    # The other lengths of speculative XQA share one library, and the set has a prefill module that
    # this FlashInfer cannot generate.
    cache = wheels(build("norm", "unlisted", "@minimal", *XQA))["flashinfer-jit-cache"]
    sampling, prefill, xqa = serving.MINIMAL
    expected = {"norm": 2, "unlisted": 3, sampling: 1, xqa: 512} | dict.fromkeys(XQA, 768)
    assert values(cache, tmp_path) == expected
    assert len(set(home.parts.iterdir()) - before) == len(["unlisted", sampling, xqa])
    assert [note for note in cache["notes"] if note.startswith("left out") and prefill in note]

    # A flipped bit in a kept module never reaches a wheel.
    for part in home.parts.glob("flashinfer-[0-9a-f][0-9a-f]*"):
        part.write_bytes(part.read_bytes()[:-1] + b"\x80")
    done = build("norm")
    assert "fails its checksum" in done.stderr
    cache = wheels(done)["flashinfer-jit-cache"]
    assert not contents(cache)["flashinfer_jit_cache/jit_cache/norm/norm.so"].endswith(b"\x80")
    assert values(cache, tmp_path) == {"norm": 2}


@pytest.mark.slow
def test_a_name_that_gives_no_module_is_refused_and_no_measurement_is_lost(build, home):
    refused = XQA[0].replace("head_dim_128", "head_dim_100")
    assert "Invalid head_dim: 100" in build(refused, status=2).stderr

    # As if that build had been killed while it wrote its report.
    [root] = [path.parent for path in home.work.glob("*/modules.json")]
    line = {"file": "m/a.o", "memory": 5, "seconds": 90.0, "killed": False, "start": 0, "end": 90}
    (root / usage.REPORT).write_text(f'{json.dumps(line)}\n{{"file": "m/b')
    build(refused, status=2)
    assert usage.known_costs(home) == {"m/a.o": (5, 90.0)}

    assert "no module like 'samplng'" in build("samplng", status=2).stderr


def test_every_attention_module_that_serving_loads_can_be_built_and_has_a_smoke_test():
    attention = {name for layer in serving.LAYERS for name in layer.modules()}
    assert attention < set(serving.SERVING) > set(serving.MINIMAL)
    assert all(any(family.fullmatch(name) for family in by_name.FAMILIES) for name in attention)
    assert all(map(kernel_check.test_for, [*attention, "sampling"]))
    assert kernel_check.test_for(XQA[2]) == (
        kernel_check.xqa,
        {"kv": "e4m3", "page": "64", "size": "128", "ratio": "6", "window": "False", "length": "3"},
    )


@pytest.mark.parametrize("name", ["sampling", f"{PREFILL}-x", f"{XQA[0]}_more", "xqa_*"])
def test_other_names_belong_to_no_family(name):
    assert by_name.generate(name) is None
