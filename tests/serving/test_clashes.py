import socket

import pytest

from deploy.described import GB, spark
from sparkwheels.deploy.containers.detached import ContainerState
from sparkwheels.deploy.hosts.host import LOCALHOST
from sparkwheels.serving.running import clashes
from sparkwheels.serving.running.servers import SERVER_LABEL
from sparkwheels.util.errors import Failure
from support import free_port

# It is still loading, so only its labels show what it will take.
LABELS = {SERVER_LABEL: "otter", clashes.PORTS_LABEL: "21000", clashes.MEMORY_LABEL: str(65 * GB)}
OTTER = ContainerState(
    name="c", labels=LABELS, running=True, exit_status=0, out_of_memory=False, restarts=0
)


@pytest.fixture
def start(monkeypatch):
    def start(flags, running=(OTTER,), **changes):
        monkeypatch.setattr(clashes, "list_containers", lambda *_: running)
        words = (f"--port={free_port()}", *flags.split())
        return clashes.refuse_clashes(words, [spark(host=LOCALHOST, **changes)])

    return start


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--gpu-memory-utilization 0.1 --port 21000", "taken by the server otter"),
        ("--gpu-memory-utilization 0.5", r"needs 65\.0 GB.* 54\.6 GB is left: otter has"),
        ("--gpu-memory-utilization-gb 60", r"needs 64\.4 GB"),
        ("--device_memory_utilization=0.6", r"needs 78\.0 GB"),
    ],
)
def test_a_clash_with_another_server(start, flags, cause):
    with pytest.raises(Failure, match=cause):
        start(flags)


def test_the_share_that_the_hint_offers_fits(start):
    with pytest.raises(Failure) as caught:
        start("--gpu-memory-utilization 0.5")
    assert caught.value.hint.endswith("--gpu-memory-utilization 0.42")
    assert start("--gpu-memory-utilization 0.42") is None


def test_what_other_programs_hold_counts_too(start):
    holders = [{"pid": 7, "name": "ollama", "size": 60 * GB}]
    memory = {"total": 130 * GB, "available": 60 * GB, "holders": holders}
    with socket.create_server(("127.0.0.1", 0)) as other:
        flags = f"--gpu-memory-utilization 0.8 --port {other.getsockname()[1]}"
        with pytest.raises(Failure, match=r"another program\n.*ollama \(process 7\) has 60"):
            start(flags, running=(), memory=memory)
