import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from doctor.patients import VLLM, build_nccl, make_environment, metadata
from index.index_support import make_release, make_wheel
from sparkwheels.core.platforms import Arch
from sparkwheels.doctor import software
from sparkwheels.recipes.upstreams import DOCTOR_CHECKS
from support import need

GB10 = Arch(12, 1, "a")
PINS = ["vllm==1+sm121a.key", "torch==2.14.0", "nvidia-nccl-cu13==2.30"]
PINS += ['backport==1 ; python_version < "3"']
AS_PINNED = {"vllm": "1+sm121a.key", "torch": "2.14", "nvidia_nccl_cu13": "2.30"}


def check(name, environment, arch=GB10):
    return DOCTOR_CHECKS[name](environment.context(environment.installed(), arch))


def stack(tmp_path, release_id="0123456789ab", **changes):
    requires = [f"Requires-Dist: {pin}" for pin in PINS]
    files = metadata("sparkwheels-stack", f"3+my.demo.{release_id}", *requires)
    files["broken-1.dist-info/RECORD"] = ""
    for name, version in (AS_PINNED | changes).items():
        files |= metadata(name, version) if version else {}
    return make_environment(tmp_path / "venv", files).installed()


@pytest.mark.parametrize(
    ("changes", "status", "detail"),
    [
        ({}, "ok", "release 0123456789ab"),
        ({"torch": "2.14.0+cpu"}, "failed", "torch is 2.14.0+cpu in place of 2.14.0"),
        ({"vllm": "1"}, "failed", "vllm is 1 in place of 1+sm121a.key"),
        ({"vllm": "nightly"}, "failed", "vllm is nightly"),
        ({"vllm": None}, "failed", "vllm is missing"),
        ({"nvidia_nccl_cu13": "2.31"}, "warning", "nvidia-nccl-cu13 is 2.31"),
    ],
)
def test_the_metapackage_says_what_should_be_installed(tmp_path, changes, status, detail):
    finding = software.wheels(stack(tmp_path, **changes), None, named=False)
    assert finding.status == status and detail in finding.detail


def test_an_id_of_digits_keeps_its_zeros(tmp_path):
    assert stack(tmp_path, "12345678").release_id == "000012345678"


def test_an_older_release_fails_only_if_another_was_named(tmp_path):
    newer = make_release("demo", [make_wheel(tmp_path, "vllm", "2")])
    found = stack(tmp_path)
    assert software.wheels(found, newer, named=False).status == "warning"
    assert software.wheels(found, newer, named=True).status == "failed"


def test_wheels_from_elsewhere_are_held_against_the_promoted_release(tmp_path):
    release = make_release("demo", [make_wheel(tmp_path, "vllm", "1+ours")])
    for name, status in [("vllm", "failed"), ("other", "skipped")]:
        found = make_environment(tmp_path / name, metadata(name, "1")).installed()
        assert software.wheels(found, release, named=False).status == status


def test_a_triton_kernels_that_shadows_vllms(tmp_path, monkeypatch):
    environment = make_environment(tmp_path / "venv", VLLM)
    (tmp_path / "triton_kernels").mkdir()  # In the current directory, where `vllm` does not look.
    assert check("triton_kernels", environment).status == "ok"
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    finding = check("triton_kernels", environment)
    assert finding.status == "failed" and f"{tmp_path}/triton_kernels" in finding.detail


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("VLLM_API_KEY", "ok", "knows every"),
        ("VLLM_ATTENTION_BACKEND", "warning", "does not know VLLM_ATTENTION_BACKEND"),
        ("VLLM_HOSTIP", "warning", "Did you mean VLLM_HOST_IP?"),
        ("VLLM_GONE", "failed", "Use --gone."),
    ],
)
def test_variables(tmp_path, monkeypatch, name, status, words):
    for inherited in [variable for variable in os.environ if variable.startswith("VLLM_")]:
        monkeypatch.delenv(inherited)
    monkeypatch.setenv(name, "hush")
    environment = make_environment(tmp_path / "venv", VLLM)
    finding = check("variables", environment)
    assert finding.status == status and words in str(finding)
    assert "hush" not in str(finding)


@pytest.fixture
def cuda(tmp_path, monkeypatch):
    """The real toolkit, with a driver library to link against."""
    need(shutil.which("nvcc") and shutil.which("ninja"), "nvcc and ninja")
    plan = subprocess.run(["nvcc", "--dryrun", "-ptx", "x.cu"], capture_output=True, text=True)
    real = Path(re.search(r"_HERE_=(.*)", plan.stderr)[1]).parent
    (home := tmp_path / "cuda").joinpath("lib64/stubs").mkdir(parents=True)
    (home / "bin").symlink_to(real / "bin")
    (home / "lib64/libcudart.so").symlink_to(next(real.glob("lib*/libcudart.so.*")))
    (home / "lib64/stubs/libcuda.so").symlink_to(home / "lib64/libcudart.so")
    monkeypatch.setenv("CUDA_HOME", str(home))
    return home


def jit(tmp_path, files=VLLM, arch=GB10):
    environment = make_environment(tmp_path / "venv", files)
    return check("jit", environment, arch)


def test_a_real_compile(tmp_path, cuda):
    assert jit(tmp_path)[:2] == ("ok", f"{cuda} compiles and links a kernel for sm_121a")


@pytest.mark.parametrize(
    "torch",
    [
        {"torch/__init__.py": "", "torch/version.py": "cuda: Optional[str] = '11.8'"},
        metadata("torch", "2.7.0+cu118"),
    ],
)
def test_a_toolkit_of_another_major_version_than_torchs(tmp_path, cuda, torch):
    finding = jit(tmp_path, VLLM | torch)
    assert finding.status == "failed" and "torch was built for CUDA 11.8" in finding.detail


def test_a_toolkit_that_cannot_link(tmp_path, cuda):
    (cuda / "lib64/libcudart.so").unlink()
    finding = jit(tmp_path)
    assert finding.status == "failed" and "cannot find -lcudart" in finding.detail
    assert "sparkwheels-cuda-home" in finding.hint


def test_a_toolkit_that_is_older_than_the_gpu(tmp_path, cuda):
    finding = jit(tmp_path, arch=Arch(19, 9, "a"))
    assert finding.status == "failed" and "Unsupported gpu architecture" in finding.detail


@pytest.mark.parametrize(("files", "status"), [(VLLM, "failed"), ({}, "skipped")])
def test_no_nvcc_matters_only_where_vllm_is(tmp_path, files, status):
    assert jit(tmp_path, files).status == status


def test_the_nccl_that_is_loaded_need_not_be_the_installed_one(tmp_path, monkeypatch):
    environment = make_environment(tmp_path / "venv", {"torch/__init__.py": ""})
    (site,) = (tmp_path / "venv/lib").glob("*/site-packages")
    installed = build_nccl(site / "nvidia/nccl/lib", 23007)
    (site / "torch/lib").mkdir()
    link = ["g++", "-shared", "-Wl,--no-as-needed", installed, f"-Wl,-rpath,{installed.parent}"]
    subprocess.run([*link, "-o", site / "torch/lib/libtorch_cuda.so"], check=True)
    other = build_nccl(tmp_path / "other", 22809)

    def result(**variables):
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, str(value))
            return software.nccl(software.loaded_nccl(environment, environment.installed()))[:2]

    assert result() == ("ok", f"2.30.7 from {installed}")
    assert result(LD_PRELOAD=other) == ("ok", f"2.28.9 from {other}")
    both = f"2.30.7 from {installed}; 2.28.9 from {other}"
    assert result(VLLM_NCCL_SO_PATH=other) == ("warning", both)
    assert result(VLLM_NCCL_SO_PATH="/absent.so") == ("failed", "/absent.so does not load")
