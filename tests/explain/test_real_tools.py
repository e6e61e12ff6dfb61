"""The first error of a real tool is found, with its file and line."""

import shutil
import socket
import subprocess
import sys
import zipfile

import pytest

from explain.logs import AFTERMATH, BUILDING, finding
from support import need

PTX = ".version 8.8\n.target sm_90\n.address_size 64\n.entry k() {\nnonsense;\n}\n"
CMAKE = 'cmake_minimum_required(VERSION 3.20)\nproject(x NONE)\nmessage(FATAL_ERROR "no CUTLASS")\n'
NINJA = """import subprocess
open("build.ninja", "w").write("rule cc\\n  command = ./tblgen\\n{rules}\\n")
if subprocess.run("ninja").returncode:
    raise RuntimeError("the extension was not built")
"""
TWO_ERRORS = "\nint f() { return first; }\nint g() { return second; }\n"
CASES = {
    "nvcc": ("nvcc -c a.cu", "a.cu", TWO_ERRORS, "compile-error", ["a.cu(2)", "first"]),
    "gcc in colour": (
        "g++ -fdiagnostics-color=always -c a.cpp",
        "a.cpp",
        TWO_ERRORS,
        "compile-error",
        ["a.cpp:2:18: error: 'first'"],
    ),
    "ptxas": ("nvcc -cubin -arch=sm_90 a.ptx", "a.ptx", PTX, "cuda-tool-error", ["a.ptx, line 5"]),
    "unknown arch": ("nvcc -arch=sm_199 -c a.cu", "a.cu", "", "old-jit-toolchain", ["_199"]),
    "no cuda header": (
        "g++ -nostdinc -c a.cpp",
        "a.cpp",
        '#include "cuda.h"',
        "incomplete-jit-toolchain",
        ["a.cpp:1:10"],
    ),
    "no system header": (
        "g++ -nostdinc -c a.cpp",
        "a.cpp",
        '#include "elfutils/libdwfl.h"',
        "missing-system-header",
        ["elfutils/libdwfl.h", "apt install libdw-dev"],
    ),
    "an exception of any name": (
        f"{sys.executable} a.py",
        "a.py",
        "import queue\nqueue.SimpleQueue().get_nowait()",
        "python-exception",
        ['a.py", line 2', "_queue.Empty"],
    ),
    "argparse": (
        f"{sys.executable} a.py --fast",
        "a.py",
        "import argparse\nargparse.ArgumentParser().parse_args()",
        "other-bad-argument",
        ["--fast", "a.py --help"],
    ),
    "ld": (
        "g++ -g a.cpp",
        "a.cpp",
        "int f();\nint main() { return f(); }",
        "link-error",
        ["a.cpp:2", "f()"],
    ),
    "ninja under setuptools": (
        f"{sys.executable} setup.py",
        "setup.py",
        NINJA.format(rules="build a.o: cc a.cc"),
        "ninja-error",
        ["'a.cc', needed by 'a.o'"],
    ),
    "a step of ninja under setuptools": (
        f"{sys.executable} setup.py",
        "setup.py",
        NINJA.format(rules="build a.inc: cc"),
        "ninja-step-failed",
        ["a.inc", "tblgen: not found"],
    ),
    "cmake": (
        "cmake -B out .",
        "CMakeLists.txt",
        CMAKE,
        "cmake-error",
        ["CMakeLists.txt:3", "no CUTLASS"],
    ),
    "python": (
        f"{sys.executable} a.py",
        "a.py",
        "try:\n    1 / 0\nfinally:\n    {}['last']\n",
        "python-exception",
        ['a.py", line 4', "KeyError: 'last'"],
    ),
    "a killed compiler": (
        "g++ -wrapper sh,kill.sh -x c++ -c /dev/null",
        "kill.sh",
        "kill -9 $$",
        "compiler-out-of-memory",
        ["Killed"],
    ),
}


@pytest.mark.parametrize(("command", "file", "text", "name", "words"), CASES.values(), ids=CASES)
def test_a_real_failure(tmp_path, command, file, text, name, words):
    argv = command.split()
    need(shutil.which(argv[0]), argv[0])
    (tmp_path / file).write_text(text)
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    found = finding(BUILDING + done.stdout + done.stderr + AFTERMATH)
    assert found.signature == name
    assert [word for word in words if word not in found.describe()] == []
    assert "second" not in found.evidence


INSTALLERS = {
    "uv": ["uv", "pip", "install", "--no-config", "--python", sys.executable],
    "pip": ["pip", "--isolated", "install", "--disable-pip-version-check", "--retries=1"],
}
# Each wheel's name, version and platform, and more of its metadata.
WHEELS = [
    ("base", "1.0", "any", ""),
    ("base", "2.0", "any", ""),
    ("left", "1.0", "any", "Requires-Dist: base==1.0"),
    ("right", "1.0", "any", "Requires-Dist: base==2.0"),
    ("future", "1.0", "any", "Requires-Python: >=3.99"),
    ("mac", "1.0", "macosx_11_0_arm64", ""),
]
TWO_WHEELS = "base-1.0-py3-none-any.whl base-2.0-py3-none-any.whl"
RESOLVER_CASES = [
    *((tool, "left right", "conflicting-requirements") for tool in INSTALLERS),
    *((tool, "base==9", "version-not-on-index") for tool in INSTALLERS),
    *((tool, "future", "wrong-python") for tool in INSTALLERS),
    *((tool, TWO_WHEELS, "two-wheels-of-one-package") for tool in INSTALLERS),
    *((tool, "unreachable", "index-unreachable") for tool in INSTALLERS),
    ("uv", "base>3", "version-not-on-index"),
    ("uv", "absent", "version-not-on-index"),
    ("uv", "base==1 base==2", "conflicting-requirements"),
    ("uv", "mac", "no-wheel-for-platform"),
]


@pytest.mark.parametrize(("tool", "wanted", "name"), RESOLVER_CASES)
def test_a_real_resolver_failure(tmp_path, tool, wanted, name):
    for project, version, platform, more in WHEELS:
        stem, tag = f"{project}-{version}", f"py3-none-{platform}"
        with zipfile.ZipFile(tmp_path / f"{stem}-{tag}.whl", "w") as wheel:
            metadata = f"Metadata-Version: 2.1\nName: {project}\nVersion: {version}\n{more}\n"
            wheel.writestr(f"{stem}.dist-info/METADATA", metadata)
            wheel.writestr(f"{stem}.dist-info/WHEEL", f"Wheel-Version: 1.0\nTag: {tag}\n")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # It does not listen, so it refuses connections.
        index = [f"--index-url=http://127.0.0.1:{closed.getsockname()[1]}/simple"]
        source = index if wanted == "unreachable" else ["--no-index", "--find-links=."]
        flags = ["--dry-run", "--no-cache-dir", "--target=out", *source, *wanted.split()]
        done = subprocess.run(
            [sys.executable, "-m", *INSTALLERS[tool], *flags],
            cwd=tmp_path,
            env={"UV_HTTP_RETRIES": "0"},
            capture_output=True,
            text=True,
        )
    assert finding(done.stdout + done.stderr).signature == name, done.stderr
