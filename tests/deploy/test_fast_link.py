"""Copies take the fastest shared link, and NCCL takes both halves of a port."""

import json
import os
import subprocess
import sys

import pytest

from deploy.described import interface, spark
from deploy.rig import SSHD, wait_until
from sparkwheels.deploy.hosts.fast_link import choose_port
from sparkwheels.deploy.hosts.host_lists import read_host_list
from sparkwheels.deploy.network import find_links
from sparkwheels.doctor import agreement
from sparkwheels.profile.workspace import Workspace
from sparkwheels.scripts import inspect_host

OURS = spark(1).interfaces


@pytest.mark.parametrize(
    ("ssh_address", "ours", "chosen"),
    [
        ("10.0.0.2", OURS, "192.0.2.2"),
        ("", OURS, "192.0.2.2"),
        ("198.51.100.2", OURS, None),  # As fast already.
        ("10.0.0.2", OURS[:2], None),  # We have only the LAN, and docker0.
    ],
)
def test_the_port_to_copy_to(ssh_address, ours, chosen):
    port = choose_port(spark(2, ssh_address=ssh_address), ours)
    assert (port and str(port.address.ip)) == chosen


def test_copy_hosts_choose_the_address_and_stay_out_of_records(tmp_path, home):
    (tmp_path / ".env").write_text("CLUSTER_NODES=spark1,spark2\nCOPY_HOSTS=198.51.100.2\n")
    host = read_host_list("all", Workspace(tmp_path, home)).hosts[1]
    node = spark(2, host=host, ssh_address="10.0.0.2")
    assert choose_port(node, OURS).name == "enP2p1s0f1np1"
    assert set(json.loads(node.model_dump_json())["host"]) == {"name", "destination", "port"}


# Runs at one end of the cable, and prints the address on which SSH reached the described node.
COPY = """
import sys
from sparkwheels.deploy.hosts import fast_link, nodes
from sparkwheels.deploy.hosts.host import Host
from sparkwheels.util import process
node = nodes.Node.model_validate_json(sys.argv[1])
host = Host("far", "far", copy_names=("192.0.2.2",))
node = fast_link.for_copying(node.model_copy(update={"host": host}))
print(process.run(node.host.command(["sh", "-c", "echo $SSH_CONNECTION"])).split()[2])
"""


@pytest.mark.parametrize("key", ["host", "user"], ids=["same key", "another key"])
def test_the_link_is_used_only_if_the_host_shows_its_usual_key(rig, tmp_path, key):
    near, far = (["nsenter", "--net", "--target", str(pid)] for pid in rig.cabled_namespaces)
    port = 2200 if key == "host" else 2201
    settings = (
        f"AuthorizedKeysFile {rig.root}/user.pub\nStrictModes no\nPidFile none\nPort {port}\n"
    )
    daemons = []
    for side, address, shown in ((near, "127.0.0.1", "host"), (far, "192.0.2.2", key)):
        config = tmp_path / address
        config.write_text(f"{settings}HostKey {rig.root}/{shown}\nListenAddress {address}\n")
        log = tmp_path / f"{address}.log"
        daemons.append(rig.start([*side, SSHD, "-De", "-f", config], log))
        wait_until(lambda log=log: "listening" in log.read_text(), "sshd")
    (tmp_path / "known").write_text(f"[127.0.0.1]:{port} {(rig.root / 'host.pub').read_text()}")
    (tmp_path / "config").write_text(
        f"IdentityFile {rig.root}/user\nIdentitiesOnly yes\nUserKnownHostsFile {tmp_path}/known\n"
        f"StrictHostKeyChecking accept-new\nHost far\nHostName 127.0.0.1\nPort {port}\n"
    )
    env = os.environ | {"SPARKWHEELS_SSH": f"ssh -F {tmp_path}/config"}
    argv = [*near, sys.executable, "-c", COPY, spark(2, ssh_address="127.0.0.1").model_dump_json()]
    done = subprocess.run(argv, env=env, capture_output=True, text=True)
    for daemon in daemons:
        daemon.terminate()
    assert done.stdout.strip() == ("192.0.2.2" if key == "host" else "127.0.0.1"), done.stderr


def half_addressed(number, twins=("roceP2p1s0f1",)):
    port = interface("enp1s0f1np1", f"192.0.2.{number}/24", 200_000, "rocep1s0f1")
    return spark(number, interfaces=[port | {"twins": twins}])


def test_a_ports_second_device_is_used_without_an_address():
    nodes = [half_addressed(1), half_addressed(2)]
    assert {link.variables()["NCCL_IB_HCA"] for link in find_links(nodes)} == {
        "=rocep1s0f1,roceP2p1s0f1"
    }
    assert agreement.link(nodes).status == "ok"


def test_half_of_a_port_is_called_idle_if_one_node_lacks_it():
    nodes = [half_addressed(1), half_addressed(2, twins=())]
    assert [link.rdma for link in find_links(nodes)] == [("rocep1s0f1",)] * 2
    assert "idle: spark1 roceP2p1s0f1" in agreement.link(nodes).detail


def test_twins_are_found_by_their_pci_addresses(tmp_path):
    ports = {"a": "0000:01:00.1", "twin": "0002:01:00.1", "other": "0002:01:00.0"}
    for name, address in ports.items():
        state = tmp_path / f"pci/{address}/infiniband/roce-{name}/ports/1/state"
        state.parent.mkdir(parents=True)
        state.write_text("4: ACTIVE\n")
        (tmp_path / "net" / name).mkdir(parents=True)
        (tmp_path / "net" / name / "device").symlink_to(tmp_path / "pci" / address)
    assert inspect_host.twins(tmp_path / "net/a") == ["roce-twin"]
