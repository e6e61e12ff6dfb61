import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from deploy.rig import nvidia_smi, program, shell_layer, tar_of, unique
from doctor.patients import VLLM, build_nccl, doctor, make_environment, metadata
from index.index_support import Host, make_release, make_wheel, publish
from sparkwheels import index
from sparkwheels.doctor import DoctorRequest, examine, index_lookup, machine
from sparkwheels.image.naming import RELEASE_LABEL
from support import need, sparkwheels

SYSTEM_PYTHON = Path("/usr/bin/python3")


def statuses(checks, *names):
    return [checks[name]["status"] for name in names]


def test_a_host_that_installed_the_stack_and_then_drifted(tmp_path, home):
    wheels = [make_wheel(tmp_path, "hello", "1+sm121a.key")]
    host = Host(tmp_path, "uv")
    flags = ("--engine", "host", "--python", tmp_path / "venv")
    env = nvidia_smi(tmp_path / "bin")
    with index.connect(home) as client:
        release = publish(client, "demo", wheels, audit={"ok": True, "driver_needed": 595})
        host.install("--index-url", f"{client.url}/demo/simple/", "sparkwheels-stack")
        status, checks = doctor(*flags, env=env | {"SPARKWHEELS_INDEX_URL": client.url})
    assert status == 0
    assert statuses(checks, "index", "wheels", "gpu", "driver") == ["ok", "ok", "ok", "warning"]
    assert release.id in checks["wheels"]["detail"] and client.url in checks["index"]["detail"]

    host.install(make_wheel(tmp_path, "hello", "1"))
    status, checks = doctor(*flags, "--release", release.id[:5], env=env)
    assert (status, checks["index"]["status"]) == (1, "ok")
    assert "hello is 1 in place of 1+sm121a.key" in checks["wheels"]["detail"]


def test_when_everything_is_broken_every_check_still_reports(tmp_path):
    for name in ("docker", "podman", "python"):
        env = program(tmp_path / "bin", name, "echo broken >&2; exit 1")
    env |= nvidia_smi(tmp_path / "bin", driver="[N/A]") | {"SPARKWHEELS_INDEX_URL": "ftp://x"}
    done = sparkwheels("doctor", "--profile", "demo", "--python", tmp_path / "bin/python", env=env)
    assert (done.returncode, done.stderr) == (1, "")
    for name in ("engine", "driver", "environment", "index"):
        assert re.search(rf"^{name} +failed", done.stdout, re.MULTILINE), done.stdout
    assert re.search("^downloads +ok", done.stdout, re.MULTILINE)


@pytest.mark.parametrize("capability", ["6.1", "[N/A]"])
def test_a_gpu_that_we_cannot_build_for_stops_no_check(tmp_path, home, monkeypatch, capability):
    script = f"case $1 in --query-gpu=*) echo '580.95.05, {capability}, GeForce GTX 1080';; esac"
    monkeypatch.setenv("PATH", program(tmp_path / "bin", "nvidia-smi", script)["PATH"])
    checks = {check.name: check for check in examine(DoctorRequest(home, "demo", engine="host"))}
    assert checks["gpu"].detail == f"GeForce GTX 1080 ({capability})"
    assert checks["environment"].status == "ok"


def test_a_check_that_crashes_and_an_index_that_hangs_stop_no_other(home, monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda node: 1 / 0)
    monkeypatch.setattr(index_lookup, "TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("SPARKWHEELS_INDEX_URL", f"127.0.0.1:{silent.getsockname()[1]}")
        checks = {
            check.name: check for check in examine(DoctorRequest(home, "demo", engine="host"))
        }
    assert "ZeroDivisionError" in checks["memory"].detail
    assert "did not answer within" in checks["index"].detail
    assert checks["environment"].detail.startswith(sys.executable)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--profile dmeo", "Did you mean 'demo'?"),
        ("--profile demo --release 0a1b", "no release 0a1b"),
        ("--engine dokcer", "Did you mean 'docker'?"),
        ("--python /no/such/python", "no such program"),
        ("--python python --tag vllm-node", "Give one of them"),
    ],
)
def test_bad_input(words, cause):
    done = sparkwheels("doctor", *words.split())
    assert done.returncode == 2 and cause in done.stderr


def python_layer(packages):
    """The system's Python, with `packages` installed."""
    need(SYSTEM_PYTHON.exists(), SYSTEM_PYTHON)
    script = "import os, site; print(os.path.dirname(os.__file__), site.getsitepackages()[0])"
    library, site = subprocess.check_output([SYSTEM_PYTHON, "-c", script], text=True).split()
    modules = [p for p in Path(library).rglob("*") if p.suffix in (".py", ".so") and p.is_file()]
    programs = [SYSTEM_PYTHON, *Path(library).glob("lib-dynload/_[blo]*.so")]
    linked = re.findall(r"(/\S+) \(0x", subprocess.check_output(["ldd", *programs], text=True))
    files = {str(path)[1:]: Path(path).read_bytes() for path in [SYSTEM_PYTHON, *modules, *linked]}
    files |= {f"{site[1:]}/{name}": text.encode() for name, text in packages.items()}
    return tar_of(files | {"bin/python3": str(SYSTEM_PYTHON), "tmp/empty": b""})


def test_the_profiles_image_is_examined_where_vllm_is_not_installed(rig, tmp_path):
    release = make_release("demo", [make_wheel(tmp_path, "vllm", "1+ours")])
    manifest = tar_of({"etc/sparkwheels/release.json": release.model_dump_json().encode()})
    store = rig.store("podman-head")
    layers = [python_layer(VLLM | metadata("vllm", "1+ours")), manifest]
    store.add(["localhost/sparkwheels/demo:latest"], layers)
    env = store.env | nvidia_smi(tmp_path / "bin", "575.57.08") | {"VLLM_ATTENTION_BACKEND": "x"}
    _, checks = doctor("--engine", "podman", env=env)
    assert checks["environment"]["detail"].startswith("image localhost/sparkwheels/demo:latest")
    assert release.id in checks["wheels"]["detail"]
    names = ("wheels", "driver", "jit", "variables")
    assert statuses(checks, *names) == ["ok", "failed", "failed", "warning"]
    assert "nvcc: No such file" in checks["jit"]["detail"]
    assert store.containers() == []


@pytest.fixture
def two_nodes(rig, tmp_path):
    """Their names, and a function that gives each a release and a driver."""
    stores, tag = ("podman-left", "podman-right"), unique("doctor")
    path = {store: {"PATH": f"{tmp_path / store}:{os.environ['PATH']}"} for store in stores}
    ends = zip(stores, rig.cabled_namespaces, strict=True)
    hosts = [rig.host(f"gpu-{s}", s, env=path[s], namespace=pid) for s, pid in ends]

    def check(releases, drivers, *others):
        for store, release, driver in zip(stores, releases, drivers, strict=True):
            rig.store(store).add([tag], [shell_layer()], {RELEASE_LABEL: release})
            nvidia_smi(tmp_path / store, driver)
        return doctor("--tag", tag, "--hosts", ",".join([*hosts, *others]), env=rig.env)[1]

    return hosts, check


def test_whether_nodes_run_one_release_and_one_driver(rig, two_nodes):
    (left, right), check = two_nodes
    shared = [(None, "same release"), (None, "same driver")]
    checks = check(["aaa", "aaa"], ["580.95.05", "580.95.05"])
    assert statuses(checks, *shared, (None, "link")) == ["ok", "ok", "warning"]
    assert f"{right}: fast1 192.0.2.2/24" in checks[None, "link"]["detail"]
    assert checks[None, "same mtu"]["status"] == "ok"

    rig.alias("absent", "ProxyCommand false")
    set_mtu = ["nsenter", "--net", "--target", str(rig.cabled_namespaces[1])]
    set_mtu += ["ip", "link", "set", "fast1", "mtu"]
    subprocess.run([*set_mtu, "9000"], check=True)
    try:
        checks = check(["aaa", "bbb"], ["580.95.05", "580.142"], "absent")
    finally:
        subprocess.run([*set_mtu, "1500"], check=True)
    assert checks[None, "same mtu"]["detail"] == f"{left} fast0: 1500; {right} fast1: 9000"
    assert statuses(checks, *shared, ("absent", "host")) == ["failed"] * 3
    assert f"{right}: release bbb" in checks[None, "same release"]["detail"]
    assert checks[None, "same driver"]["detail"] == f"{left}: 580.95.05; {right}: 580.142"


def test_nodes_that_use_pip(rig, tmp_path):
    make_environment(tmp_path / "venv", metadata("sparkwheels-stack", "1+demo.0123456789ab"))
    (site,) = (tmp_path / "venv/lib").glob("*/site-packages")
    build_nccl(site / "nvidia/nccl/lib", 23007)
    env = rig.env | {"VLLM_NCCL_SO_PATH": str(build_nccl(tmp_path / "other", 22809))}
    hosts = f"localhost,{rig.host('podman')}"
    _, checks = doctor("--hosts", hosts, "--python", tmp_path / "venv/bin/python", env=env)
    assert checks[None, "same nccl"]["status"] == "failed"
    assert checks[None, "same nccl"]["detail"] == "localhost: 2.30.7 and 2.28.9; podman: 2.30.7"
    assert checks[None, "same release"]["detail"] == "release 0123456789ab on localhost, podman"
