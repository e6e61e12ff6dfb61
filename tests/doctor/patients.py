"""Environments to examine, and the command that does."""

import json
import subprocess
import sys
import venv

from deploy.described import spark
from sparkwheels.deploy.hosts.host import LOCALHOST
from sparkwheels.doctor.environment import choose
from support import sparkwheels

# The shape of vLLM's envs.py.
ENVS = """
removed_environment_variables: dict[str, str] = {"VLLM_GONE": ("Use " "--gone.")}
environment_variables: dict[str, object] = {
    # "VLLM_ATTENTION_BACKEND": lambda: None,
    "VLLM_HOST_IP": lambda: None,
    "VLLM_API_KEY": lambda: None,
}
"""
VLLM = {
    "vllm/__init__.py": "raise SystemExit('importing vLLM takes too long')",
    "vllm/envs.py": ENVS,
    "vllm/third_party/triton_kernels/__init__.py": "",
}


def metadata(name, version, *headers):
    text = "\n".join(["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", *headers])
    return {f"{name.replace('-', '_')}-{version}.dist-info/METADATA": text}


def make_environment(directory, files):
    venv.create(directory, symlinks=True)
    packages = directory / "lib/python{}.{}/site-packages".format(*sys.version_info)
    for name, text in files.items():
        (packages / name).parent.mkdir(parents=True, exist_ok=True)
        (packages / name).write_text(text)
    return choose(spark(host=LOCALHOST), str(directory / "bin/python"), "", image_named=False)


def build_nccl(folder, version):
    """A library that answers ncclGetVersion, as NCCL does."""
    folder.mkdir(parents=True)
    source = f'extern "C" int ncclGetVersion(int* code) {{ *code = {version}; return 0; }}'
    argv = ["g++", "-shared", "-fPIC", "-Wl,-soname,libnccl.so.2", "-xc++", "-", "-olibnccl.so.2"]
    subprocess.run(argv, input=source, text=True, cwd=folder, check=True)
    return folder / "libnccl.so.2"


def doctor(*words, env=None):
    """The exit status, and each check by its name, with its host's first if there are several."""
    done = sparkwheels("doctor", "--json", "--profile", "demo", *words, env=env)
    report = json.loads(done.stdout)
    assert "checks" in report, done.stderr
    several = "--hosts" in words
    keyed = {(c["host"], c["name"]) if several else c["name"]: c for c in report["checks"]}
    return done.returncode, keyed
