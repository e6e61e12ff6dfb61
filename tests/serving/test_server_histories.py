"""Seeded histories of serve, stop, download, kills, damage and unreachable nodes, in two homes.

After every step, each running container is one that its home's `models.status` lists, and no file
of the user's has changed. At the end, `models.stop` ends them all. For a long run:
pytest tests/serving/test_server_histories.py --histories 20
"""

import json
import os
import random
import subprocess
import sys
import time

from deploy.rig import program, wait_until
from serving.hub import MODEL, open_hub
from serving.test_servers import Owner
from sparkwheels.core.home import Home
from sparkwheels.serving.running.servers import home_id
from support import sparkwheels

NAMES = {"qwen3": 8001, "qwen3.6-large": 8002}  # With their ports. One name starts like the other.


class History:
    def __init__(self, rig, hub, root, seed):
        self.random, self.root = random.Random(seed), root
        self.owner = Owner(rig, hub, root / "work")
        self.stores = {host: rig.store(host) for host in rig.pair()}
        self.homes = {home_id(Home(root / name)): str(root / name) for name in ("one", "other")}
        cut = f'for word; do [ -e "{root}/cut-$word" ] && exit 255; done 2>/dev/null'
        program(root / "bin", "ssh", f'{cut}\nexec {rig.env["SPARKWHEELS_SSH"]} "$@"')
        self.env = self.owner.env | {"SPARKWHEELS_SSH": f"{root}/bin/ssh"}
        self.env["HF_HOME"] = str(root / "cache")
        self.users_files = {p: p.read_bytes() for p in self.owner.root.rglob("*") if p.is_file()}
        self.running = {}  # Each container's home, server and host, by its id.

    def run(self, home, *words):
        done = sparkwheels(*words, cwd=self.owner.root, env=self.env | {"SPARKWHEELS_HOME": home})
        assert "This is a bug" not in done.stderr, done.stderr
        return done

    def choose(self):
        """Return a home, a name and a host: those of a running container, if there is one."""
        return self.random.choice(sorted(self.running.values()) or [self.any()])

    def any(self):
        choices = (self.homes.values(), NAMES, self.stores)
        return tuple(self.random.choice(list(among)) for among in choices)

    def serve_words(self, name, hosts):
        flags = ["--port", str(NAMES[name]), "--gpu-memory-utilization", "0.1"]
        own = ["--tag", self.owner.tag, "--name", name, "--hosts", hosts]
        return ["models.serve", MODEL, *own, "--", *flags]

    def serve(self):
        home, name, host = self.any()
        hosts = self.random.choice([host, host, ",".join(self.stores)])
        done = self.run(home, *self.serve_words(name, hosts))
        assert done.returncode == 0 or self.running, done.stderr

    def serve_and_be_killed(self):
        home, name, host = self.any()
        argv = [sys.executable, "-m", "sparkwheels", *self.serve_words(name, host)]
        env = os.environ | self.env | {"SPARKWHEELS_HOME": home}
        marker = self.root / home / f"servers/hosts/{name},podman,{host}"
        with subprocess.Popen(argv, env=env, stderr=subprocess.PIPE, process_group=0) as task:
            wait_until(lambda: marker.exists() or task.poll() is not None, "the start")
            time.sleep(self.random.random())
            task.kill()
            task.communicate()
        # What it had already asked of the node goes on without it.
        starting = ["pgrep", f"--pgroup={task.pid}", "--runstates=R,S,D"]
        wait_until(lambda: subprocess.run(starting, capture_output=True).returncode, "the engine")

    def serve_again_while_its_node_is_cut_off(self):
        home, name, host = self.choose()
        [elsewhere] = self.stores.keys() - {host}
        (cut := self.root / f"cut-{host}").touch()
        self.run(home, *self.serve_words(name, elsewhere))
        self.run(home, "models.stop", name)
        self.check()
        cut.unlink()

    def kill_a_container(self):
        if self.running:
            victim = self.choose()
            [container] = (key for key, found in self.running.items() if found == victim)
            self.stores[victim[2]]("kill", container)
            wait_until(lambda: victim[:2] not in self.look(), "the other node to follow")

    def damage_a_record(self):
        home, name, _ = self.choose()
        if (record := self.root / home / f"servers/{name}.json").exists():
            self.random.choice([record.unlink, lambda: record.write_text('{"format": 2, "na')])()

    def stop(self):
        home, name, _ = self.choose()
        self.stop_only(home, name, lambda owner: owner == (home, name))

    def stop_what_is_not_ours(self):
        home, name, _ = self.choose()
        self.stop_only(home, f"{name}.5-small", lambda _: False)
        [other] = {*self.homes.values()} - {home}
        self.stop_only(other, "all", lambda owner: owner[0] == other)

    def stop_only(self, home, wanted, is_meant):
        spared = {found[:2] for found in self.running.values() if not is_meant(found[:2])}
        self.run(home, "models.stop", wanted)
        assert self.look() == spared

    def edit_and_download(self):
        home, _, host = self.any()
        for config in (self.root / "cache").glob("hub/*/snapshots/*/config.json"):
            config.write_text(f'{{"edited": {self.random.random()}}}')
            self.users_files[config] = config.read_bytes()
        done = self.run(home, "models.download", MODEL, "--hosts", host)
        assert done.returncode == 0, done.stderr

    def look(self):
        """Ask the engines themselves what runs. Return each server's home and name."""
        self.running = {}
        for host, store in self.stores.items():
            for container in json.loads(store("ps", "--format=json")):
                labels = container["Labels"]
                home = self.homes[labels["sparkwheels.home"]]
                self.running[container["Id"]] = (home, labels["sparkwheels.server"], host)
        return {found[:2] for found in self.running.values()}

    def check(self):
        for home in {home for home, _ in self.look()}:
            status = json.loads(self.run(home, "models.status", "--json").stdout)
            listed = {
                (server["name"], node["host"])
                for server in status["servers"]
                for node in server["nodes"]
                if node["state"] != "removed"
            }
            for owner, name, host in self.running.values():
                is_cut = (self.root / f"cut-{host}").exists()
                is_listed = (name, host) in listed or (is_cut and name in status["damaged"])
                assert owner != home or is_listed
        assert {path: path.read_bytes() for path in self.users_files} == self.users_files


STEPS = (
    History.serve_and_be_killed,
    History.damage_a_record,
    History.stop_what_is_not_ours,
    History.serve_again_while_its_node_is_cut_off,
    History.edit_and_download,
    History.kill_a_container,
    History.stop,
)


def pytest_generate_tests(metafunc):
    """By default, run one history with each kind of step once."""
    count = metafunc.config.getoption("histories")
    metafunc.parametrize(
        ("seed", "is_long"), [(seed, True) for seed in range(count)] or [(0, False)]
    )


def test_every_running_container_is_listed_and_can_be_stopped(rig, tmp_path, seed, is_long):
    with open_hub() as hub:
        history = History(rig, hub, tmp_path, seed)
        steps = STEPS[:-1]  # In this order they need one server, and the end has a stop of its own.
        if is_long:
            steps = [*STEPS, History.serve, History.serve] * 2
            history.random.shuffle(steps)
        for step in steps:
            needs_server = not history.running and step != History.serve_and_be_killed
            for each in [History.serve, step] if needs_server else [step]:
                print(each.__name__, *history.running.values())
                each(history)
                history.check()
        for home in history.homes.values():
            history.run(home, "models.stop", "all")
        assert [store.containers() for store in history.stores.values()] == [[], []]
