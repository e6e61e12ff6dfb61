"""Build for a Spark on x86_64: QEMU runs the arm64 container, and the compilers are native."""

import json
import platform
from io import BytesIO
from zipfile import ZipFile

import pytest
from elftools.elf.elffile import ELFFile

from support import engine_answers, need
from workspace import HELLO, actions

ARM64 = "--platform=linux/arm64"
PROFILE = f"""
{HELLO}
[components.kernel]
path = "one_kernel"
imports = ["one_kernel"]
"""
LOAD = """\
import ctypes, pathlib, platform

assert platform.machine() == "aarch64"
ctypes.CDLL(str(pathlib.Path(__file__).with_name("libkernel.so")))
"""
# Records the CPU of each program that the build runs: the 19th byte of an ELF file.
RECORD_TOOLS = """
install(FILES __init__.py DESTINATION one_kernel)
find_program(GXX g++)
foreach(tool ${CMAKE_CUDA_COMPILER} ${CMAKE_COMMAND} ${CMAKE_MAKE_PROGRAM} ${CMAKE_LINKER} ${GXX})
  file(READ ${tool} machine OFFSET 18 LIMIT 1 HEX)
  file(APPEND ${CMAKE_BINARY_DIR}/tools.txt "${machine} ")
endforeach()
install(FILES ${CMAKE_BINARY_DIR}/tools.txt DESTINATION one_kernel)
"""
X86_64 = "3e"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="nothing is emulated here")
def test_a_cuda_project_is_compiled_natively_and_loads_on_aarch64(workspace):
    need(engine_answers("docker"), "Docker")
    workspace.engine = "docker"
    workspace.profile(HELLO)
    for_x86 = workspace.run("wheels.all")

    workspace.copy("one_kernel")
    workspace.write("one_kernel/__init__.py", LOAD)
    with (workspace.root / "one_kernel/CMakeLists.txt").open("a") as cmake:
        cmake.write(RECORD_TOOLS)
    workspace.profile(PROFILE)
    done = workspace.attempt("wheels.all", ARM64, "--json")
    assert done.returncode == 0, done.stderr
    assert "without native compilers" not in done.stderr
    built = json.loads(done.stdout)
    assert built["promoted"]  # So smoke has imported it, and thereby loaded the library.
    assert built["audit"]["wheels"]["one-kernel"]["compiled"] == {"sm_121a": 1}
    assert actions(built) == {"hello": "cached", "kernel": "built"}

    hello, kernel = built["wheels"]
    assert hello["sha256"] == for_x86["wheels"][0]["sha256"]
    with ZipFile(kernel["path"]) as wheel:
        assert ELFFile(BytesIO(wheel.read("one_kernel/libkernel.so")))["e_machine"] == "EM_AARCH64"
        assert set(wheel.read("one_kernel/tools.txt").decode().split()) == {X86_64}
