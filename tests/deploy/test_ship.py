import json
import os
import re
import shutil
from dataclasses import replace

import pytest

from deploy.rig import data_layer, program, shell_layer, tar_of, unique
from serving.test_servers import python_layer
from sparkwheels.core.platforms import PLATFORMS, parse_cpu
from sparkwheels.deploy.hosts.host import LOCALHOST, Host
from sparkwheels.deploy.shipping.ship import common_cpu
from support import sparkwheels

KINDS = ("classic", "containerd", "podman")
LARGE, LAST = 6_000_000, 2_200_000


def ship(rig, source, tag, *hosts):
    words = ("image.ship", "--json", "--tag", tag, "--hosts", ",".join(hosts))
    done = sparkwheels(*words, env=rig.env | source.env)
    report = json.loads(done.stdout)
    assert "hosts" in report, done.stderr
    return done, {delivery["host"]: delivery for delivery in report["hosts"]}


def read(store, tag, path):
    return store("run", "--rm", "--pull=never", "--network=none", tag, "cat", path)


def wrapped_host(rig, name, tmp_path, script):
    """A host whose Podman is real, after `script` has had its way."""
    wrapper = f'real={shutil.which("podman")}\n{script}\nexec $real "$@"'
    return rig.host(name, "podman", env=program(tmp_path, "podman", wrapper))


@pytest.mark.parametrize("receiver", KINDS)
@pytest.mark.parametrize("sender", KINDS)
def test_a_new_last_layer_is_all_that_travels(rig, sender, receiver):
    source, host = rig.store(f"{sender}-head"), rig.host(receiver)
    old, new = unique("old"), unique("new")
    base = [shell_layer(), data_layer("dependencies", LARGE)]
    vllm = os.urandom(LAST)
    source.add([old], [*base, data_layer("vllm", LAST)])
    source.add([new, "vllm-node:latest"], [*base, tar_of({"vllm": vllm})])

    done, first = ship(rig, source, old, host)
    assert first[host]["bytes_sent"] > LARGE + LAST, done.stderr
    done, second = ship(rig, source, new, host)
    assert (second[host]["action"], second[host]["layers_sent"]) == ("sent", 1), done.stderr
    assert LAST < second[host]["bytes_sent"] < LAST * 1.02

    store = rig.store(receiver)
    assert read(store, "vllm-node", "/vllm") == vllm
    assert len(store("save", new)) > LARGE + LAST  # It is whole there, and can be passed on.
    assert b"incoming" not in store("images")
    if sender == receiver:  # The community's launcher refuses nodes whose ids differ.
        ours, theirs = (s("image", "inspect", "--format={{.Id}}", new) for s in (source, store))
        assert ours == theirs


@pytest.mark.parametrize("receiver", ["classic", "podman"])
def test_dockers_classic_store_is_not_made_to_save_the_lower_layers(rig, tmp_path, receiver):
    source, host = rig.store("classic-head"), rig.host(receiver)
    base, tag = [shell_layer(), python_layer()], unique("top")
    rig.store(receiver).add([unique("base")], base)
    top = {"vllm": os.urandom(LAST), "empty": b"", "link": "vllm", "caf\udce9 " + "x" * 200: b"odd"}
    source.add([tag], [*base, tar_of(top)])
    refusing = f'[ "$1" = save ] && exit 1; exec {shutil.which("docker")} "$@"'
    env = source.env | program(tmp_path / "bin", "docker", refusing)

    done, report = ship(rig, replace(source, env=env), tag, host)
    assert (report[host]["action"], report[host]["layers_sent"]) == ("sent", 1), done.stderr
    assert read(rig.store(receiver), tag, "/link") == top["vllm"]


def test_a_host_that_has_the_content_gets_only_the_tags(rig):
    source, host, tag = rig.store("podman-head"), rig.host("classic"), unique("tagged")
    layers = [shell_layer(), tar_of({"word": tag.encode()})]
    source.add([tag], layers)
    rig.store(host).add([unique("other")], layers)
    _, report = ship(rig, source, tag, host)
    assert (report[host]["action"], report[host]["bytes_sent"]) == ("present", 0)
    assert read(rig.store(host), tag, "/word") == tag.encode()


def test_the_same_layers_under_another_config_are_another_image(rig):
    source, host, tag = rig.store("podman-head"), rig.host("classic"), unique("labelled")
    source.add([tag], [shell_layer()], {"release": "new"})
    rig.store(host).add([tag], [shell_layer()], {"release": "old"})
    _, report = ship(rig, source, tag, host)
    assert (report[host]["action"], report[host]["layers_sent"]) == ("sent", 0)
    assert b'"release": "new"' in rig.store(host)("image", "inspect", tag)


def test_hosts_get_what_each_lacks_and_one_failing_stops_no_other(rig, tmp_path):
    source, tag = rig.store("classic-head"), unique("fan")
    repeated = data_layer("twice", LAST)
    layers = [shell_layer(), data_layer("dependencies", LARGE), repeated, repeated]
    source.add([tag], layers)
    rig.store("classic").add([unique("base")], layers[:2])
    rig.alias("down", "ProxyCommand false")
    script = '[ "$1" = load ] && { echo no space left on device; exit 1; }'
    full = wrapped_host(rig, "full", tmp_path, script)
    done, report = ship(rig, source, tag, "down", full, rig.host("classic"), rig.host("podman"))
    assert done.returncode == 1
    assert [d["action"] for d in report.values()] == ["failed", "failed", "sent", "sent"]
    assert "ssh-copy-id" in report["down"]["hint"]
    assert "no space left" in report["full"]["error"]
    assert report["classic"]["bytes_sent"] < LARGE < report["podman"]["bytes_sent"]


def test_a_host_that_loses_its_layers_meanwhile_gets_the_whole_image(rig, tmp_path):
    source, old, new = rig.store("podman-head"), unique("old"), unique("new")
    base = [shell_layer(), data_layer("dependencies", LARGE)]
    source.add([new], [*base, tar_of({"word": b"new"})])
    rig.store("podman").add([old], base)
    host = wrapped_host(rig, "pruned", tmp_path, f'[ "$1" = load ] && $real rmi {old}')
    done, report = ship(rig, source, new, host)
    assert "sending the whole image" in done.stderr
    assert (report[host]["action"], report[host]["layers_sent"]) == ("sent", 3)
    assert read(rig.store("podman"), new, "/word") == b"new"


def test_an_image_that_arrives_changed_is_never_tagged(rig, tmp_path):
    source, tag = rig.store("podman-head"), unique("changed")
    source.add([tag], [data_layer("data", 10)], {"state": "pristine"})
    script = '[ "$1" = load ] && { LC_ALL=C sed s/pristine/tampered/ | $real "$@"; exit; }'
    done, report = ship(rig, source, tag, wrapped_host(rig, "garbled", tmp_path, script))
    assert done.returncode == 1
    assert "differs" in report["garbled"]["error"]
    listing = rig.store("podman")("images")
    assert b"changed" not in listing and b"incoming" not in listing


def test_layers_that_containerd_holds_in_another_form_still_end_up_whole(rig):
    source, host, tag = rig.store("podman-head"), rig.host("containerd"), unique("new")
    base = [shell_layer(), data_layer("dependencies", LARGE)]
    rig.store(host).add([unique("compressed")], base)  # Loading compresses them.
    source.add([tag], [*base, tar_of({"word": b"new"})])
    done, _ = ship(rig, source, tag, host)
    assert done.returncode == 0, done.stdout
    assert read(rig.store(host), tag, "/word") == b"new"
    assert len(rig.store(host)("save", tag)) > LARGE


def test_an_image_that_is_not_built_yet(rig):
    done = sparkwheels("image.ship", "--hosts", "localhost", env=rig.store("podman-head").env)
    assert done.returncode == 1
    assert "no image localhost/sparkwheels/spark:latest" in done.stderr
    assert "image.build" in done.stderr


def test_someone_elses_vllm_node_stays_reachable(rig):
    source, host = rig.store("podman-head"), rig.host("classic")
    rig.store(host).add(["vllm-node-x:latest"], [shell_layer(), tar_of({"word": b"theirs"})])
    notes = []
    for release in ("one", "two"):
        tags = [f"localhost/sparkwheels/spark:{release}", "vllm-node-x:latest"]
        source.add(tags, [shell_layer(), tar_of({"word": release.encode()})])
        notes.append(ship(rig, source, tags[0], host)[0].stderr)
    assert read(rig.store(host), "vllm-node-x", "/word") == b"two"
    assert read(rig.store(host), re.search(r"It is now (\S+);", notes[0])[1], "/word") == b"theirs"
    assert "It is now" not in notes[1]


def test_a_hosts_own_image_of_any_tag_does_not_dangle(rig):
    source, host, tag = rig.store("podman-head"), rig.host("classic"), unique("mine")
    rig.store(host).add([tag], [shell_layer(), tar_of({"word": tag.encode()})])
    source.add([tag], [shell_layer(), tar_of({"word": b"ours"})])
    done, _ = ship(rig, source, tag, host)
    rig.store(host)("image", "prune", "--force")
    assert read(rig.store(host), tag, "/word") == b"ours"
    kept_as = re.search(r"It is now (\S+);", done.stderr)[1]
    assert read(rig.store(host), kept_as, "/word") == tag.encode()


def test_an_image_goes_only_to_hosts_of_its_cpu_unless_the_platform_is_named(rig):
    other = next(cpu for cpu in PLATFORMS if cpu != parse_cpu())
    source, host, tag = rig.store("classic-head"), rig.host("podman"), unique("foreign")
    source.add([tag], [data_layer("data", 10)], cpu=other)
    _, report = ship(rig, source, tag, host)
    assert f"is for {PLATFORMS[other]}" in report[host]["error"]
    words = ("image.ship", "--tag", tag, "--hosts", host, "--platform", PLATFORMS[other])
    done = sparkwheels(*words, env=rig.env | source.env)
    assert done.returncode == 0, done.stdout
    assert rig.store(host)("image", "inspect", tag)


def test_the_release_to_ship_is_that_of_the_hosts_cpu(tmp_path, monkeypatch):
    spark = program(tmp_path, "ssh", "case $* in *down*) exit 255;; esac; echo Hello; echo aarch64")
    monkeypatch.setenv("PATH", spark["PATH"])
    assert common_cpu([LOCALHOST, Host.parse("down"), Host.parse("spark")]) == "aarch64"
