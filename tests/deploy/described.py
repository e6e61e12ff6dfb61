"""Nodes as an agent would describe them, for what needs hardware: GPUs, RDMA and fast ports."""

from sparkwheels.deploy.hosts.host import Host
from sparkwheels.deploy.hosts.images import StoredImage
from sparkwheels.deploy.hosts.nodes import Node
from sparkwheels.image.naming import RELEASE_LABEL
from sparkwheels.util.frozen import fingerprint

GB = 10**9
DOCKER = {
    "program": "docker",
    "version": "28.3.3",
    "store": "classic",
    "rootless": False,
    "passes_gpus": True,
    "root": "/var/lib/docker",
    "free": 900 * GB,
}


def interface(name, address, speed=0, *rdma):
    return {"name": name, "address": address, "speed": speed, "rdma": rdma}


def gb10(driver="580.95.05"):
    return [{"name": "NVIDIA GB10", "driver": driver, "capability": "12.1"}]


def image(release="0123456789ab", **labels):
    return StoredImage("id", (), (), {RELEASE_LABEL: release, **labels}, fingerprint(release))


def spark(number=1, **changes):
    """One of a cabled pair. Its one fast port shows as two interfaces."""
    models = "/home/user/.cache/huggingface"
    facts = {
        "host": Host.parse(f"spark{number}"),
        "cpu": "aarch64",
        "engine": DOCKER,
        "engine_complaints": [],
        "image": image(),
        "gpus": gb10(),
        "gpu_complaint": "",
        "memory": {"total": 130 * GB, "available": 125 * GB, "holders": []},
        "interfaces": [
            interface("enP7s7", f"10.0.0.{number}/24", 10_000),
            interface("docker0", "172.17.0.1/16", 400_000),
            interface("enp1s0f1np1", f"192.0.2.{number}/24", 200_000, "rocep1s0f1"),
            interface("enP2p1s0f1np1", f"198.51.100.{number}/24", 200_000, "roceP2p1s0f1"),
        ],
        "rdma_devices": True,
        "open_files": 524_288,
        "processes": 490_000,
        "models": {"home": models, "hub": f"{models}/hub", "free": 900 * GB, "unfinished": []},
    }
    return Node(**facts | changes)
