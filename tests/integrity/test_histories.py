"""Seeded histories of edits, builds, kills, damage, prunes and rollbacks.

After every step, the live wheel matches the source that it names, every kept release installs, and
the vault has lost nothing. For a long run: pytest tests/integrity/test_histories.py --histories 20
"""

import os
import random
import signal
import subprocess
import sys
import time
import zipfile
from collections import Counter

import pytest
from uv import find_uv_bin

from deploy.rig import wait_until
from gitserver import GitServer
from sparkwheels import index
from sparkwheels.builder.finalize import read_record
from sparkwheels.builder.plan import content_of
from sparkwheels.core.platforms import parse_cpu
from sparkwheels.index import daemon
from sparkwheels.index.options import Options
from sparkwheels.sources import Vault
from sparkwheels.util import files
from sparkwheels.util.errors import Failure
from sparkwheels.workflows.housekeeping.prune import prune
from sparkwheels.workflows.releases.verify_index import verify_index
from tiny_project import FILES, TinyProject, damage_quietly, edit_in

pytestmark = pytest.mark.slow
HARMS = (damage_quietly, files.remove, lambda path: os.truncate(path, path.stat().st_size // 2))


class History:
    """A user with two components: `tiny` from a folder, and `pinned` from a git server."""

    def __init__(self, root, home, packages, forge, seed):
        self.home, self.random = home, random.Random(seed)
        self.index_options = Options(port=0, upstream=packages.url)
        renamed = {name.replace("tiny", "pinned"): text for name, text in FILES.items()}
        renamed["backend.py"] = FILES["backend.py"].replace("tiny", "pinned")
        self.upstream = forge.repository("pinned", renamed)
        settings = f'[components.pinned]\ngit = "{self.upstream.url}"\n'
        self.project = TinyProject(root, packages, settings)
        self.edits = {content_of(self.project.source): 0}  # By what a key holds of that source.
        self.commits = {self.upstream.head: 0}
        self.in_vault = {}
        self.locked_pins = set()
        self.outcomes = Counter()

    def edit(self):
        number = self.random.randrange(6)  # So that it often returns to an earlier source.
        self.project.edit(number, version=f"1.{number % 2}")
        self.edits[content_of(self.project.source)] = number

    def build(self):
        outcome = self.project.build()
        assert outcome.promoted
        assert edit_in(outcome.results["tiny"].path) == self.edits[content_of(self.project.source)]

    def experiment(self):
        live = self.project.live()
        self.edit()
        self.project.build(promote=False)
        assert self.project.live() == live

    def force_push(self):
        """Upstream forgets the locked commit. Sometimes the user follows it."""
        number = len(self.commits)
        self.commits[self.upstream.rewrite({"pinned.py": f"EDIT = {number}\n"})] = number
        if self.random.random() < 0.5:
            assert self.start("pins.update", "--engine=host", "--component=pinned").wait() == 0

    def kill_a_build(self):
        self.edit()
        build = self.start("wheels.all", "--engine=host")
        try:
            build.wait(timeout=self.random.uniform(0.3, 4))
        except subprocess.TimeoutExpired:
            os.killpg(build.pid, signal.SIGKILL)
        self.outcomes["builds cut off"] += build.wait() == -signal.SIGKILL

    def kill_the_index(self):
        self.edit()
        build = self.start("wheels.all", "--engine=host")
        time.sleep(self.random.uniform(0.3, 4))
        os.killpg(daemon.running(self.home).pid, signal.SIGKILL)
        self.outcomes["builds that lost their index"] += build.wait() != 0
        wait_until(lambda: not daemon.running(self.home), "the killed index to end")
        daemon.up(self.home, self.index_options)

    def damage_a_finished_wheel(self):
        self.random.choice(HARMS)(self.random.choice(self.finished_wheels()))
        self.build()

    def damage_the_index(self):
        """Harm one file that has a good copy somewhere, and repair it as the manual says."""
        copies = [self.home.index / "files" / files.sha256(path) for path in self.finished_wheels()]
        records = self.home.index.glob("profiles/demo/**/*.json")
        victim = self.random.choice([*filter(os.path.exists, copies), *sorted(records)])
        self.random.choice(HARMS if victim in copies else HARMS[1:])(victim)
        assert verify_index(self.home, repair=True).remaining == []

    def prune(self):
        live = self.project.live()
        done = prune(self.home, self.random.randrange(3), self.random.choice([0, 14]), False)
        self.outcomes["releases pruned"] += len(done.releases)
        assert self.project.live() == live

    def roll_back(self):
        live = self.project.live()
        try:
            with index.connect(self.home) as client:
                client.rollback("demo", parse_cpu())
        except Failure:  # There is no earlier release.
            assert self.project.live() == live
        else:
            self.outcomes["rollbacks"] += 1

    def start(self, task, *words):
        argv = [sys.executable, "-m", "sparkwheels", task, "--profile=demo", *words]
        return subprocess.Popen(argv, start_new_session=True)

    def finished_wheels(self):
        return sorted(self.home.wheels.glob("[!.]*/*.whl"))

    def check_the_live_wheels(self):
        for wheel in self.project.live().wheels:
            path = self.home.index / "files" / wheel.sha256
            with zipfile.ZipFile(path) as archive:
                edit = int(archive.read(f"{wheel.name}.py").split()[-1])
            assert edit == (self.edits | self.commits)[read_record(path).inputs["source"]]
            assert wheel.name == "pinned" or wheel.version.startswith(f"1.{edit % 2}+")

    def check_that_every_release_installs(self):
        with index.connect(self.home) as client:
            for release_id in client.state("demo")["releases"]:
                release = index.find_release(self.home, "demo", parse_cpu(), release_id)
                url = client.release_url(release)
                with self.home.scratch("install") as target:
                    argv = [find_uv_bin(), "pip", "install", "--quiet", "--no-cache", "--no-config"]
                    argv += [f"--python={sys.executable}", f"--target={target}"]
                    argv += [f"--index-url={url}", "--require-hashes"]
                    argv += ["-r", url.replace("/simple/", "/requirements.txt")]
                    subprocess.run(argv, check=True)
                    assert {"tiny.py", "pinned.py"} <= set(os.listdir(target))

    def check_the_vault(self):
        downloads = {path: files.sha256(path) for path in self.home.vault.glob("*/files/*/*")}
        assert self.in_vault.items() <= downloads.items()
        self.in_vault = downloads
        self.locked_pins.add(self.project.open().stored_lock().components["pinned"].source.pin)
        for pin in self.locked_pins:
            with self.home.scratch("vault") as folder:
                Vault(self.home, offline=True).lay_out(pin, folder / "tree")
                text = (folder / "tree/pinned.py").read_text()
            assert text == f"EDIT = {self.commits[pin.commit]}\n"


STEPS = (
    History.edit,
    History.build,
    History.experiment,
    History.force_push,
    History.kill_a_build,
    History.kill_the_index,
    History.damage_a_finished_wheel,
    History.damage_the_index,
    History.prune,
    History.roll_back,
)


def pytest_generate_tests(metafunc):
    """By default, run one history with each kind of step once."""
    count = metafunc.config.getoption("histories")
    metafunc.parametrize(("seed", "rounds"), [(seed, 3) for seed in range(count)] or [(0, 1)])


@pytest.mark.usefixtures("server")
def test_the_promises_hold_after_every_step(tmp_path, home, packages, monkeypatch, seed, rounds):
    with GitServer(tmp_path / "forge") as forge:
        history = History(tmp_path / "workspace", home, packages, forge, seed)
        monkeypatch.chdir(history.project.root)
        steps = history.random.sample(STEPS * rounds, len(STEPS) * rounds)
        for step in (History.build, *steps, History.build):
            print("step:", step.__name__)
            step(history)
            history.check_the_live_wheels()
            history.check_that_every_release_installs()
            history.check_the_vault()
    print("outcomes:", dict(history.outcomes))
