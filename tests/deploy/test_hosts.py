import shlex

import pytest

from sparkwheels.deploy.hosts.host import Host
from sparkwheels.deploy.hosts.host_lists import read_host_list
from sparkwheels.deploy.hosts.images import choose_reference
from sparkwheels.profile.workspace import Workspace
from sparkwheels.util.errors import BadInput


def choose_hosts(flag, workspace):
    return read_host_list(flag, workspace).hosts


@pytest.fixture
def workspace(tmp_path, home):
    return Workspace(tmp_path, home)


def test_users_ports_and_ipv6(workspace):
    hosts = choose_hosts("a, me@b:2222 [fe80::1%eth0],", workspace)
    found = [(host.destination, host.port) for host in hosts]
    assert found == [("a", None), ("me@b", 2222), ("fe80::1%eth0", None)]


@pytest.mark.parametrize(
    "flag", ["-oUser=x", "a;b", "a:0", "a:99999", "a,A", ",", ",".join(map(str, range(65)))]
)
def test_what_is_no_list_of_hosts_is_refused(workspace, flag):
    with pytest.raises(BadInput):
        choose_hosts(flag, workspace)


def test_words_reach_the_remote_shell_as_they_are():
    words = ["echo", "two words", "$HOME", "it's", ""]
    assert shlex.split(Host.parse("a").command(words)[-1]) == words


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_hosts_kept_in_the_workspace(workspace, encoding):
    (workspace.root / "hosts.toml").write_text('format = 1\r\nhosts = ["a", "b"]\r\n', encoding)
    assert [host.name for host in choose_hosts("ALL", workspace)] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "there is no"),
        ("hosts = [a]", "line 1"),
        ('hosts = "a"', "hosts: Input should be a valid list"),
        ('host = ["a"]', "unknown key 'host'"),
        ('format = 2\nhosts = ["a"]', "needs a newer sparkwheels"),
    ],
)
def test_a_bad_hosts_file_is_named(workspace, text, cause):
    if text:
        (workspace.root / "hosts.toml").write_text(text)
    with pytest.raises(BadInput, match=cause) as caught:
        choose_hosts("all", workspace)
    assert "hosts.toml" in caught.value.message


def test_a_format_in_quotes_is_the_same_format(workspace):
    (workspace.root / "hosts.toml").write_text('format = "1"\nhosts = ["a"]')
    assert [host.name for host in choose_hosts("all", workspace)] == ["a"]


def test_an_image_is_named_by_release_or_by_tag():
    assert choose_reference("Quick", "0A1B", "") == "localhost/sparkwheels/quick:0a1b"
    for release, tag in [("0a1b", "vllm-node"), ("", "--help"), ("a b", "")]:
        with pytest.raises(BadInput):
            choose_reference("spark", release, tag)


def test_the_communitys_env_file(workspace):
    (workspace.root / ".env").write_text(
        '# Ours\r\nexport CLUSTER_NODES="127.0.0.1, spark2"\r\nETH_IF=enP7s7 # LAN\r\n'
        "IB_IF=roce0,roce1\r\nMASTER_PORT='29600'\r\nCONTAINER_NAME=vllm\r\nCONTAINER_A=$B\r\n",
        "utf-8-sig",
    )
    found = read_host_list("all", workspace)
    assert [(h.name, h.is_local) for h in found.hosts] == [("127.0.0.1", True), ("spark2", False)]
    assert (found.control_interface, found.master_port) == ("enP7s7", 29600)
    assert found.env == {"A": "$B", "NCCL_IB_HCA": "roce0,roce1"}
    assert read_host_list(str(workspace.root / ".env"), workspace) == found


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ETH_IF=a", "no CLUSTER_NODES"),
        ("CLUSTER_NODES=a\n\nETH_IF='b", "line 3 is not"),
        ("CLUSTER_NODES=a\nMASTER_PORT=any", "MASTER_PORT"),
    ],
)
def test_a_bad_env_file_is_named(workspace, text, cause):
    (workspace.root / ".env").write_text(text)
    with pytest.raises(BadInput, match=rf"\.env: .*{cause}"):
        choose_hosts("all", workspace)
