"""Triton's source is out of reach, so these build a stand-in that makes the same demands."""

import hashlib
import io
import json
import lzma
import shutil
import tarfile
import tomllib
import zipfile
from gzip import decompress

import pytest

from gitserver import GitServer, read_files, write_files
from packageserver import PackageServer, tarball
from recipes.upstream_bench import Bench, contents
from sparkwheels import sources
from sparkwheels.core.platforms import parse_cpu
from sparkwheels.recipes.triton import downloads
from sparkwheels.util.errors import Failure
from support import FIXTURES, need

# The pins of Triton 3.8.0.
LLVM, LLVM_BUILD = "5f07f818b51b786b0a87b4e514882600ecba112f", 1
VERSIONS = {
    "ptxas-blackwell": "13.3.33",
    "ptxas": "12.9.86",
    "cuobjdump": "13.1.80",
    "nvdisasm": "13.1.80",
    "cudacrt": "13.1.80",
    "cudart": "13.1.80",
    "cupti": "12.8.90",
    "cupti-blackwell": "13.3.35",
}
ARCHIVES = {
    ("nvcc", "12.9.86"): {"bin/ptxas": "#!/bin/sh\nexit 1\n"},  # It does not know sm_121a.
    ("nvcc", "13.3.33"): {"bin/ptxas": "#!/bin/sh\nprintf '\\177ELF'\n"},
    ("cuobjdump", "13.1.80"): {"bin/cuobjdump": "#!/bin/sh\n"},
    ("nvdisasm", "13.1.80"): {"bin/nvdisasm": "#!/bin/sh\n"},
    ("crt", "13.1.80"): {"include/crt/host_config.h": ""},
    ("cudart", "13.1.80"): {"include/cuda.h": ""},
    ("cupti", "12.8.90"): {"include/cupti.h": "", "lib/libcupti.so.12": ""},
    ("cupti", "13.3.35"): {"include/cupti.h": "#error\n", "lib/libcupti.so.13": ""},
}
LLVM_FILES = {
    "bin/FileCheck": "#!/bin/sh\n",
    "bin/clang-23": "#!/bin/sh\n",
    "bin/mlir-tblgen": "#!/bin/sh\necho '#define OPS 1'\n",
    "include/llvm/Config.h": "#define LLVM_VERSION 23",
    "lib/cmake/lld/LLDConfig.cmake": "",
    "lib/cmake/mlir/MLIRConfig.cmake": "",
}
BACKEND = "triton/backends/nvidia"


def stock(server):
    """Serve what the stand-in pins, for both CPUs. Returns the files that pin it."""
    for (package, version), files in ARCHIVES.items():
        for system in ("linux-sbsa", "linux-x86_64"):
            top = f"cuda_{package}-{system}-{version}-archive"
            data = decompress(tarball({f"{top}/{name}": text for name, text in files.items()}))
            path = f"/compute/cuda/redist/cuda_{package}/{system}/{top}.tar.xz"
            server.put(path, lzma.compress(data, preset=0))
    hashes = {}
    for system in ("ubuntu-arm64", "ubuntu-x64"):
        top = f"llvm-{LLVM[:8]}-{system}-{LLVM_BUILD}"
        clang = tarfile.TarInfo()
        clang.type, clang.linkname = tarfile.SYMTYPE, "clang-23"
        files = LLVM_FILES | {"bin/clang++": clang}
        data = tarball({f"{top}/{name}": text for name, text in files.items()})
        server.put(f"/llvm-builds/{top}.tar.gz", data)
        hashes[system] = hashlib.sha256(data).hexdigest()
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in ("include/nlohmann/json.hpp", "LICENSE.MIT"):
            archive.writestr(name, "")
    server.put("/nlohmann/json/releases/download/v3.11.3/include.zip", buffer.getvalue())
    info = {"llvm_hash": LLVM, "build_number": LLVM_BUILD, "sha256sum": hashes}
    return {
        downloads.LLVM_INFO: json.dumps(info),
        downloads.JSON_VERSION: "v3.11.3\n",
        downloads.TOOLCHAIN: json.dumps(VERSIONS),
    }


@pytest.fixture
def bench(tmp_path, home):
    need(shutil.which("cmake") and shutil.which("ninja"), "cmake and ninja")
    with PackageServer() as index, PackageServer() as server, GitServer(tmp_path / "git") as forge:
        bench, public = Bench(tmp_path / "workspace", index), sources.Vault(home)
        setuptools = sources.select_wheel(public.pin_package("setuptools"), parse_cpu(), "3.12")
        index.add("setuptools", setuptools.filename, public.file(setuptools).read_bytes())
        index.add_wheel("torch", "2.14.0", requires=["triton~=3.8.0"])
        files = read_files(FIXTURES / "triton-stand-in") | stock(server)
        files["setup.py"] = files["setup.py"].replace(b"@SERVER@", server.root_url.encode())
        bench.server, bench.repository = server, forge.repository("triton", files)
        source = f'git = "{bench.repository.url}"\n'
        profile = (
            f'[runtime]\npackages = ["torch"]\n[components.triton]\nrecipe = "triton"\n{source}'
        )
        bench.kernels = f'{profile}[components.kernels]\nrecipe = "triton-kernels"\n{source}'
        bench.write({"pins/demo.toml": profile})
        yield bench


@pytest.mark.network
@pytest.mark.slow
def test_the_wheel_has_every_tool_and_satisfies_torch(bench):
    bench.write({"pins/demo.toml": bench.kernels})
    bench.run("pins.lock")
    other = {"x86_64": "arm64", "aarch64": "x64"}[parse_cpu()]
    assert not [path for path in bench.server.requests if f"ubuntu-{other}" in path]
    inputs = tomllib.loads((bench.root / "pins/demo.lock").read_text())["components"]["triton"]
    assert {"json", "llvm@aarch64", "llvm@x86_64", "nvcc-13.3.33@aarch64"} <= {*inputs["inputs"]}
    bench.server.files.clear()
    wheels = bench.wheels("wheels.all")  # Its smoke checks torch's demand, and runs ptxas.
    members = contents(wheels["triton"])
    expected = ["bin/cuobjdump", "bin/nvdisasm", "bin/ptxas", "bin/ptxas-blackwell"]
    expected += ["include/crt/host_config.h", "include/cuda.h", "include/cupti.h"]
    expected += ["lib/cupti-blackwell/libcupti.so.13", "lib/cupti/libcupti.so.12"]
    tools = sorted(name for name in members if name.startswith(BACKEND) and ".py" not in name)
    assert tools == [f"{BACKEND}/{name}" for name in expected]
    library = members["triton/_C/libtriton.so"]
    assert b"loads_plugins" in library and b".debug_info" not in library
    assert "/triton-3.8.0+sm121a." in wheels["triton"]["path"]
    kernels = contents(wheels["kernels"])
    [record] = (data for name, data in kernels.items() if name.endswith("sparkwheels.json"))
    assert "triton_kernels/__init__.py" in kernels
    assert b"in place of its own copy" in record


@pytest.mark.network
@pytest.mark.slow
def test_a_version_that_torch_does_not_accept_is_refused_before_the_compile(bench):
    setup = (bench.repository.path / "setup.py").read_text()
    bench.repository.commit({"setup.py": setup.replace("3.8.0", "3.9.0")})
    said = bench.run("wheels.all", status=1).stderr
    assert "torch" in said and "triton==3.9.0" in said
    assert "triton: building" not in said


@pytest.mark.network
@pytest.mark.slow
def test_a_wheel_without_its_tools_is_refused(bench):
    bench.repository.commit({"MANIFEST.in": ""})
    assert "lacks bin/ptxas, bin/ptxas-blackwell" in bench.run("wheels.all", status=1).stderr


@pytest.mark.network
@pytest.mark.slow
def test_every_bad_download_is_named_before_anything_is_built(bench):
    for path in list(bench.server.files):
        if "llvm" in path:
            bench.server.files[path] += b"changed"
        elif "nvdisasm" in path:
            del bench.server.files[path]
    said = bench.run("wheels.all", status=1).stderr
    assert f"triton: llvm@{parse_cpu()}" in said
    assert "wrong sha256" in said
    assert "nvdisasm-13.1.80@aarch64" in said
    assert "triton: building" not in said


def test_an_older_tree_and_upstreams_servers(tmp_path):
    files = {
        "setup.py": 'url = "https://github.com/nlohmann/json/releases/download/v3.11.3/include.zip"',
        downloads.LLVM_HASH: f"\ufeff{LLVM}\r\n",
        downloads.TOOLCHAIN: '{"cudacrt": "12.8.61", "cupti-windows": "1.0", "windows": {}}',
    }
    tree = write_files(tmp_path, files)
    assert str(downloads.llvm(tree, "aarch64")) == (
        "https://oaitriton.blob.core.windows.net/public/llvm-builds/llvm-5f07f818-ubuntu-arm64.tar.gz"
    )
    assert f'"{downloads.json_headers(tree)}"' in files["setup.py"]
    assert [tool.spec.url for tool in downloads.tools(tree, "aarch64")] == [
        "https://developer.download.nvidia.com/compute/cuda/redist/cuda_nvcc/linux-sbsa/"
        "cuda_nvcc-linux-sbsa-12.8.61-archive.tar.xz"
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "has no cmake/nvidia-toolchain-version.json"),
        ("[1]", "is not a JSON object"),
        ('{"tileiras": "13.2.1"}', "tileiras"),
        ('{"ptxas": {"linux": "13.2.1"}}', "does not know"),
    ],
)
def test_a_layout_that_is_not_known_is_refused(tmp_path, text, said):
    write_files(tmp_path, {downloads.TOOLCHAIN: text} if text else {})
    with pytest.raises(Failure, match=said):
        list(downloads.tools(tmp_path, "aarch64"))
