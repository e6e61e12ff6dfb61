"""What servers compile: how long it is kept, and how it reaches the other nodes."""

import subprocess
from types import SimpleNamespace

import pytest

from deploy.described import image
from deploy.rig import shell_layer, tar_of, unique
from packageserver import wheel
from serving.test_servers import python_layer
from sparkwheels.core.pins import PackagePin
from sparkwheels.core.release import Release, Wheel
from sparkwheels.deploy.caches import jit_volumes, share
from sparkwheels.deploy.containers import agent
from sparkwheels.deploy.containers.launch import parse_options, place
from sparkwheels.deploy.hosts.host import Host
from sparkwheels.deploy.hosts.host_lists import HostList
from sparkwheels.engines.commands import ContainerSpec
from sparkwheels.image import jit_keys, mods, naming
from sparkwheels.serving.running import precompile

# FlashInfer's part is played by this. tests/upstream compiles with the real one.
FLASHINFER = b"""\
import os, pathlib, types

def gen_otter_module():
    def build(verbose, need_lock):
        folder = pathlib.Path(os.environ["FLASHINFER_WORKSPACE_BASE"], "otter")
        folder.mkdir(parents=True)
        (folder / "otter.so").write_text("jobs: " + os.environ["MAX_JOBS"])
        os.utime(folder / "otter.so", ns=(1, 1_700_000_000_123_456_789))
    sources = [pathlib.Path("small.cu"), pathlib.Path("gemm_grouped_sm120.cu")]
    return types.SimpleNamespace(name="otter", sources=sources, write_ninja=None, build=build)
"""


def release(nvcc="13.0.88", fastapi="1", source="vllm==1", **keys):
    versions = {"nvidia-cuda-nvcc": nvcc, "fastapi": fastapi}
    keys = {"vllm": "v", "flashinfer-python": "f", "triton": "t"} | keys
    return Release.model_construct(
        base="debian",
        cpu="aarch64",
        python="3.12",
        dependencies=[PackagePin(name=n, version=v, files={}) for n, v in versions.items()],
        wheels=[
            Wheel.model_construct(name=name, key=key, version=f"1+{key}", source=source)
            for name, key in keys.items()
        ],
    )


@pytest.mark.parametrize(
    ("change", "emptied"),
    [
        ({"flashinfer-jit-cache": "more modules"}, ""),
        ({"vllm": "patched"}, "vllm"),
        ({"fastapi": "2"}, "vllm"),
        ({"vllm": "newer", "source": "vllm==2"}, "vllm models"),
        ({"flashinfer-python": "patched"}, "flashinfer vllm models"),
        ({"triton": "other"}, "kernels vllm models"),
        ({"nvcc": "13.1.0"}, "flashinfer kernels vllm models"),
    ],
)
def test_a_cache_is_keyed_by_what_it_depends_on(change, emptied):
    profile = SimpleNamespace(image=SimpleNamespace(replace=()))
    old, new = (jit_keys.labels(profile, each, "") for each in (release(), release(**change)))
    changed = [name.removeprefix(jit_keys.LABEL) for name in old if old[name] != new[name]]
    assert changed == emptied.split()


@pytest.mark.parametrize(
    ("patched", "is_kept"),
    [
        ("vllm/v1/core/sched/scheduler.py", True),
        ("vllm/model_executor/layers/linear.py", True),
        ("vllm/model_executor/models/interfaces.py", False),
        ("vllm/models/deepseek_v4/nvidia/model.py", False),
        ("vllm/multimodal/registry.py", False),
        ("vllm/compilation/decorators.py", False),
    ],
)
def test_only_a_patch_to_model_code_empties_the_cache_of_model_classes(tmp_path, patched, is_kept):
    def key(text):
        (tmp_path / "vllm.whl").write_bytes(wheel("vllm", "1", {patched: text}))
        profile = SimpleNamespace(image=SimpleNamespace(replace=()))
        model_code = jit_keys.hash_model_code(tmp_path / "vllm.whl")
        return jit_keys.labels(profile, release(), model_code)[f"{jit_keys.LABEL}models"]

    assert (key("x = 1") == key("x = 2")) == is_kept


def test_the_same_mods_keep_their_kernels_from_one_release_to_the_next():
    def flashinfer_volume(release_id, mods_key=None):
        labels = {jit_keys.LABEL + "flashinfer": "abc"}
        labels |= {naming.MODS_LABEL: "mod", mods.KEY_LABEL: mods_key} if mods_key else {}
        return jit_volumes.volumes(image(release_id, **labels))[f"{jit_volumes.ROOT}/flashinfer"]

    assert flashinfer_volume("old", "one") == flashinfer_volume("new", "one")
    assert len({flashinfer_volume("new", key) for key in (None, "one", "two")}) == 3


def test_a_module_is_compiled_once_and_reaches_the_other_node_unchanged(rig, monkeypatch, capsys):

    monkeypatch.setenv("SPARKWHEELS_SSH", rig.env["SPARKWHEELS_SSH"])
    hosts, tag = rig.pair(), unique("caches")
    layers = [shell_layer(), python_layer(), tar_of({"site/flashinfer/aot.py": FLASHINFER})]
    for host in hosts:
        rig.store(host).add([tag], layers, {naming.RELEASE_LABEL: tag[-8:]})
    options = parse_options(HostList(tuple(map(Host.parse, hosts))))
    head, worker = placements = place(tag, options)

    monkeypatch.setattr(precompile.clashes, "unclaimed_memory", lambda node: 20 * 10**9)
    precompile.compile_modules(head, options, {"PYTHONPATH": "/site"}, ["unknown", "otter"])
    assert "KeyError: 'unknown'" in capsys.readouterr().err
    share.share_caches(placements)

    path = f"{jit_volumes.ROOT}/flashinfer/otter/otter.so"
    script = f"import os; print(open({path!r}).read(), os.stat({path!r}).st_mtime_ns)"
    spec = ContainerSpec(tag, ["python3", "-c", script], mounts=jit_volumes.mounts(worker.image))
    assert worker.node.client.run(spec) == "jobs: 1 1700000000123456789\n"
    assert [rig.store(host).containers() for host in hosts] == [[], []]


def test_a_models_pages_are_freed(tmp_path):
    def cached_bytes():
        argv = ["fincore", "--bytes", "--noheadings", "--output=RES", path]
        return int(subprocess.check_output(argv))

    kind = subprocess.check_output(["stat", "--file-system", "--format=%T", tmp_path], text=True)
    if kind.strip() == "tmpfs":
        pytest.skip("a tmpfs has no disk behind its pages")
    (path := tmp_path / "model.safetensors").write_bytes(bytes(1 << 20))
    assert cached_bytes() == 1 << 20
    agent.free_pages([str(tmp_path / "gone"), str(path)])
    assert cached_bytes() == 0
