"""Describe the machine that this runs on: its container engine, GPUs, memory and network.

It runs on other hosts through `ScriptCall`, so it needs nothing but the standard library.
"""

from __future__ import annotations

import contextlib
import fcntl
import ipaddress
import json
import os
import resource
import shutil
import socket
import struct
import subprocess
from pathlib import Path
from typing import Any

SIOCGIFFLAGS, SIOCGIFADDR, SIOCGIFNETMASK, SIOCGIFMTU = 0x8913, 0x8915, 0x891B, 0x8921
IFF_LOOPBACK, IFF_RUNNING = 0x8, 0x40
ANSWER_SECONDS = 20


def call(*argv: str, timeout: int = ANSWER_SECONDS) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            argv, input="", capture_output=True, encoding="utf-8", errors="replace", timeout=timeout
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(argv, 127, "", str(error))


def error_line(done: subprocess.CompletedProcess[str]) -> str:
    lines = (done.stderr.strip() or done.stdout.strip()).splitlines()
    lines = [line for line in lines if not line.startswith("WARN")]
    return f"{done.args[0]}: {lines[0] if lines else f'exit status {done.returncode}'}"


def read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def free_bytes(path: str) -> int:
    """Return the free disk space at a path, or at its nearest parent that can be read."""
    try:
        return shutil.disk_usage(path).free
    except OSError:
        return free_bytes(os.path.dirname(path) or "/")


def find_engine(commands: dict[str, list[list[str]]]) -> tuple[dict[str, Any] | None, list[str]]:
    """Describe the first engine that answers, and list the errors of those installed before it.

    `commands` has each engine's `version` and `info` commands.
    """
    problems: list[str] = []
    for program in filter(shutil.which, commands):
        version, info = commands[program]
        done = call(*version)
        if not done.returncode:
            done = call(*info)
            with contextlib.suppress(ValueError, KeyError):
                return describe_engine(program, json.loads(done.stdout)), problems
        problems.append(error_line(done))
    return None, problems


def describe_engine(program: str, info: dict[str, Any]) -> dict[str, Any]:
    if "store" in info:  # Podman, perhaps under Docker's name.
        store, version, root = "podman", info["version"]["Version"], info["store"]["graphRoot"]
        rootless = info["host"]["security"]["rootless"]
        specs = (spec for cdi in ("/etc/cdi", "/var/run/cdi") for spec in Path(cdi).glob("*"))
        passes_gpus = any("nvidia.com/gpu" in read(spec) for spec in specs)
    else:
        containerd = "io.containerd.snapshotter" in str(info.get("DriverStatus"))
        store = "containerd" if containerd else "classic"
        version, root = info["ServerVersion"], info["DockerRootDir"]
        rootless = "rootless" in str(info.get("SecurityOptions"))
        passes_gpus = any(map(shutil.which, ("nvidia-container-runtime-hook", "nvidia-cdi-hook")))
    return {
        "program": program,
        "version": version,
        "store": store,
        "rootless": rootless,
        "passes_gpus": passes_gpus,
        "root": root,
        "free": free_bytes(root),
    }


def nvidia_smi(query: str) -> tuple[list[list[str]], str]:
    """Return the rows of a query, and the error if it failed."""
    if not shutil.which("nvidia-smi"):
        return [], ""
    done = call("nvidia-smi", query, "--format=csv,noheader,nounits")
    if done.returncode:
        return [], error_line(done)
    return [line.split(", ") for line in done.stdout.splitlines() if ", " in line], ""


def field(text: str, name: str) -> str:
    """Return the value of a line like "Name: value", as files in /proc have them."""
    values = (line.partition(":")[2] for line in text.splitlines() if line.startswith(name))
    return next(values, "").strip()


def kilobytes(text: str, name: str) -> int:
    """Return a field that is given in kB, in bytes."""
    return int(field(text, name).split(" ")[0] or 0) << 10


def kernel(proc: Path = Path("/proc")) -> dict[str, Any]:
    totals = read(proc / "meminfo")
    return {
        "release": read(proc / "sys/kernel/osrelease"),
        "cma_total": kilobytes(totals, "CmaTotal:"),
        "cma_free": kilobytes(totals, "CmaFree:"),
        "kho_is_off": "kho=off" in read(proc / "cmdline").split(),
    }


def memory(proc: Path = Path("/proc")) -> dict[str, Any]:
    """Return the total and available memory, and the three processes that hold the most."""
    # What a process holds on the GPU comes out of the same memory, and is not in its RSS.
    rows, _ = nvidia_smi("--query-compute-apps=pid,used_memory")
    on_gpu = {pid: int(used) << 20 for pid, used in rows if used.isdigit()}
    holders: list[dict[str, Any]] = []
    for directory in proc.glob("[0-9]*"):
        status = read(directory / "status")
        size = kilobytes(status, "VmRSS:") + on_gpu.get(directory.name, 0)
        holders.append({"pid": int(directory.name), "name": field(status, "Name:"), "size": size})
    totals = read(proc / "meminfo")
    return {
        "total": kilobytes(totals, "MemTotal:"),
        "available": kilobytes(totals, "MemAvailable:"),
        "holders": sorted(holders, key=lambda holder: -holder["size"])[:3],
    }


def link(directory: Path) -> dict[str, Any]:
    """Read an interface's speed and RDMA devices from sysfs. Virtual ones have no speed."""
    speed = read(directory / "speed")
    rdma = sorted(device.name for device in directory.glob("device/infiniband/*"))
    return {"speed": int(speed) if speed.isdigit() else 0, "rdma": rdma}


def twins(directory: Path) -> list[str]:
    """List the other active RDMA devices of an interface's port.

    A Spark's port is wired to two PCIe roots. So it shows as two devices, whose PCI addresses
    differ only in their domain, and each carries half of the bandwidth.
    """
    own = (directory / "device").resolve().name
    found = []
    for sibling in directory.parent.iterdir():
        address = (sibling / "device").resolve().name
        if address != own and address.partition(":")[2] == own.partition(":")[2]:
            devices = sibling.glob("device/infiniband/*")
            found += [d.name for d in devices if "ACTIVE" in read(d / "ports/1/state")]
    return sorted(found)


def interfaces() -> list[dict[str, Any]]:
    """List the network interfaces that have a link and an IPv4 address."""
    found = []
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        for _, name in socket.if_nameindex():
            request = struct.pack("256s", name.encode())
            try:
                flags, address, mask, size = (
                    fcntl.ioctl(handle, number, request)
                    for number in (SIOCGIFFLAGS, SIOCGIFADDR, SIOCGIFNETMASK, SIOCGIFMTU)
                )
            except OSError:
                continue
            if struct.unpack_from("H", flags, 16)[0] & (IFF_RUNNING | IFF_LOOPBACK) == IFF_RUNNING:
                with_mask = ipaddress.IPv4Interface((address[20:24], socket.inet_ntoa(mask[20:24])))
                mtu = struct.unpack_from("i", size, 16)[0]
                details = link(directory := Path("/sys/class/net", name))
                details["twins"] = twins(directory) if details["rdma"] else []
                found.append({"name": name, "address": str(with_mask), "mtu": mtu, **details})
    return found


def models() -> dict[str, Any]:
    """Locate this user's Hugging Face cache, and list the unfinished downloads in it."""

    def directory(variable: str, default: str) -> str:
        return os.path.abspath(os.path.expanduser(os.environ.get(variable) or default))

    home = directory("HF_HOME", directory("XDG_CACHE_HOME", "~/.cache") + "/huggingface")
    hub = directory("HF_HUB_CACHE", home + "/hub")
    unfinished = []
    for partial in Path(hub).glob("*/blobs/*.incomplete"):
        # A later attempt may have fetched the same blob.
        if not os.path.exists(partial.with_name(partial.name.partition(".")[0])):
            unfinished.append(partial.parents[1].name.partition("--")[2].replace("--", "/"))
    return {"home": home, "hub": hub, "free": free_bytes(hub), "unfinished": sorted({*unfinished})}


def process_limit() -> int:
    """Return the most processes that an engine run by this user can allow a container."""
    most = int(read(Path("/proc/sys/kernel/pid_max")) or 1 << 22)
    hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
    return most if hard == resource.RLIM_INFINITY else min(hard, most)


def describe(engines: dict[str, list[list[str]]]) -> dict[str, Any]:
    engine, engine_problems = find_engine(engines)
    gpus, gpu_complaint = nvidia_smi("--query-gpu=driver_version,compute_cap,name")
    return {
        "cpu": os.uname().machine,
        "engine": engine,
        "engine_complaints": engine_problems,
        "gpus": [{"driver": row[0], "capability": row[1], "name": row[2]} for row in gpus],
        "gpu_complaint": gpu_complaint,
        "memory": memory(),
        "interfaces": interfaces(),
        "rdma_devices": os.path.isdir("/dev/infiniband"),
        "open_files": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
        "processes": process_limit(),
        "models": models(),
        "ssh_address": "".join(os.environ.get("SSH_CONNECTION", "").split()[2:3]),
        "kernel": kernel(),
    }
