"""The first error of a real tool is found, with its file and line."""

import shutil
import subprocess
import sys

import pytest

from explain.logs import AFTERMATH, BUILDING, finding
from support import need

PTX = ".version 8.8\n.target sm_90\n.address_size 64\n.entry k() {\nnonsense;\n}\n"
CMAKE = 'cmake_minimum_required(VERSION 3.20)\nproject(x NONE)\nmessage(FATAL_ERROR "no CUTLASS")\n'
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
    "ld": (
        "g++ -g a.cpp",
        "a.cpp",
        "int f();\nint main() { return f(); }",
        "link-error",
        ["a.cpp:2", "f()"],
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
    assert [word for word in words if word not in found.evidence] == []
    assert "second" not in found.evidence
