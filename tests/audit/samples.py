"""Device code, libraries and wheels for the audit's tests, made by the real tools."""

import base64
import hashlib
import re
import shutil
import subprocess
import tempfile
import zipfile
from functools import cache
from pathlib import Path
from platform import machine

from support import need

PLATFORM = f"linux_{machine()}"
KERNEL = """
.visible .entry {name}(.param .u64 out) {{
    .reg .b64 address;
    ld.param.u64 address, [out];
    st.global.u32 [address], {mark};
    ret;
}}
"""


@cache
def tool(name):
    """A program of the CUDA toolkit whose nvcc is on PATH."""
    need(shutil.which("nvcc"), "nvcc")
    plan = subprocess.run(["nvcc", "--dryrun", "-ptx", "x.cu"], capture_output=True, text=True)
    return Path(re.search(r"_HERE_=(.*)", plan.stderr)[1]) / name


def made_by(*argv, files):
    """The file `out` that a command makes of `files`."""
    with tempfile.TemporaryDirectory() as directory:
        for name, data in files.items():
            Path(directory, name).write_bytes(data)
        subprocess.run(argv, cwd=directory, check=True)
        return Path(directory, "out").read_bytes()


@cache
def image(name, kernels=("mark",), mark=0):
    """A cubin ("sm_90a") or PTX ("compute_80", "compute_80@9.2"), whose kernels store `mark`."""
    kind, sm, version = re.fullmatch(r"(sm|compute)_(\w+)@?(.*)", name).groups()
    version = version or ("9.0" if sm == "110" else "8.8")  # PTX 8.8 has no sm_110.
    ptx = f".version {version}\n.target sm_{sm}\n.address_size 64\n"
    ptx += "".join(KERNEL.format(name=kernel, mark=mark) for kernel in kernels)
    if kind == "compute":
        return ptx.encode()
    return made_by(tool("ptxas"), f"-arch={name}", "-o", "out", "in", files={"in": ptx.encode()})


@cache
def fatbin(names, kernels=("mark",)):
    """A fatbin of the images in `names`. Each one's kernels store its position."""
    files, flags = {}, []
    for position, name in enumerate(names.split()):
        kind, sm = re.match(r"(sm|compute)_(\w+)", name).groups()
        files[str(position)] = image(name, kernels, position)
        flags.append(f"--image3=kind={'elf' if kind == 'sm' else 'ptx'},sm={sm},file={position}")
    return made_by(tool("fatbinary"), "-64", "--create=out", *flags, files=files)


@cache
def library(*fatbins):
    """A shared library that holds fatbins where nvcc would put them."""
    need(shutil.which("g++"), "g++")
    files = {str(number): data for number, data in enumerate(fatbins)}
    parts = "".join(f'.section .nv_fatbin,"a"\n.balign 8\n.incbin "{name}"\n' for name in files)
    argv = ("g++", "-shared", "-nostdlib", "-Wl,-z,noexecstack", "-o", "out", "in.s")
    return made_by(*argv, files={**files, "in.s": parts.encode()})


def wheel(directory, members=(), name="demo", version="1.0", platform=PLATFORM, requires=()):
    """A sound wheel. `members` may also replace its metadata, by the file's name alone."""
    stem = f"{name.replace('-', '_')}-{version}"
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files = {
        "METADATA": metadata + "".join(f"Requires-Dist: {line}\n" for line in requires),
        "WHEEL": f"Wheel-Version: 1.0\nTag: py3-none-{platform}\n",
        **dict(members),
    }
    path = directory / f"{stem}-py3-none-{platform}.whl"
    record = f"{stem}.dist-info/RECORD,,\n"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for member, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            member = member if "/" in member else f"{stem}.dist-info/{member}"
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f"{member},sha256={digest},{len(data)}\n"
            archive.writestr(member, data)
        archive.writestr(f"{stem}.dist-info/RECORD", record)
    return path


def rewrite(path, change):
    """Let `change` edit a wheel's members, in place, behind its RECORD's back."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    change(members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return path


def audit(*wheels, arch="12.1a", driver=580, policy=None, **more):
    # Imported here, so that recording a driver needs only the standard library and pytest.
    from sparkwheels.audit import Policy, check
    from sparkwheels.core.platforms import parse_archs
    from sparkwheels.recipes.upstreams import AUDITED

    return check(wheels, parse_archs(arch), driver, policy or Policy(), upstream=AUDITED, **more)


def ids(report):
    return [finding.id for finding in report.findings]
