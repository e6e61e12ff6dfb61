"""wheels.upgrade's decisions, on real locks, builds and releases. test_trial.py has the servers."""

import configparser
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from pins.test_wheel_sources import publish_nightly
from sparkwheels import index
from sparkwheels.builder.budget import Budget
from sparkwheels.cli import namespace
from sparkwheels.deploy.containers.launch import parse_options
from sparkwheels.deploy.hosts.host import LOCALHOST
from sparkwheels.deploy.hosts.host_lists import HostList
from sparkwheels.index import Speed
from sparkwheels.serving.running.idle import GpuBusy
from sparkwheels.util.errors import Failure
from sparkwheels.workflows.models import lock_models, trial
from sparkwheels.workflows.pins import update_pins, upgrade
from sparkwheels.workflows.project import Project
from sparkwheels.workflows.releases.drift import Answers, GeneratedToken
from support import CHECKOUT, need, sparkwheels

MODEL = "otters/small"


class Owner:
    """Follows a nightly index. `serves` has each version's decode rate, or its failure."""

    def __init__(self, shop, home):
        self.shop, self.home, self.serves, self.served = shop, home, {}, []
        self.logprobs = {}
        self.lock_file = shop.root / "pins/demo.lock"

    def publish(self, version, serves):
        publish_nightly(self.shop.index, f"c{version}", version)
        self.serves[version] = serves

    def measure(self, version):
        self.served.append(version)
        result = self.serves[version]
        if isinstance(result, Failure):
            raise type(result)(result.message)
        speed = Speed(1000, result() if callable(result) else result, "here")
        step = GeneratedToken(token="a", logprobs={"a": self.logprobs.get(version, -1)})
        return trial.Measurement(speed, Answers(steps=[[step]]))

    def upgrade(self):
        self.served.clear()
        request = upgrade.UpgradeRequest(Budget.choose(), parse_options(HostList((LOCALHOST,))), 10)
        return upgrade.upgrade(Project.open("demo", "host"), request)

    def live(self):
        return index.promoted(self.home, "demo", Project.open("demo").cpu)

    def is_refused(self, message):
        before = self.lock_file.read_text(), self.live()
        with pytest.raises(Failure, match=message):
            self.upgrade()
        return (self.lock_file.read_text(), self.live()) == before


@pytest.fixture
def owner(shop, home, monkeypatch):
    source = f'wheel = "hello"\nindex = "{shop.index.root_url}/nightly"\n'
    shop.write(f'models = ["{MODEL}"]\n[components.hello]\n{source}')
    monkeypatch.chdir(shop.root)
    for name, value in shop.index.env.items():
        monkeypatch.setenv(name, value)
    owner = Owner(shop, home)

    def image(project, release, tags):
        return SimpleNamespace(tags=[release.wheels[0].version.partition("+")[0]])

    monkeypatch.setattr(lock_models, "stale_models", lambda *_: [])
    monkeypatch.setattr(upgrade, "build_image", image)
    monkeypatch.setattr(trial, "require_idle", lambda _: None)
    monkeypatch.setattr(trial.Trial, "measure", lambda _, image: owner.measure(image))
    return owner


@pytest.mark.slow
def test_only_a_release_that_serves_as_fast_goes_live(owner, home):
    owner.publish("1", 50)
    first = owner.upgrade().release
    assert owner.live() == first and "1+gc1" in owner.lock_file.read_text()
    assert not owner.upgrade().is_new and owner.served == []

    owner.publish("2", Failure("did not start"))
    assert owner.is_refused(f"{MODEL}: did not start\nThis run has changed neither")
    owner.serves["2"], owner.logprobs["2"] = 50, -1.3
    assert owner.is_refused("its logprobs have drifted by 0.30 from the live release's")
    assert owner.served == ["2", "1"]
    owner.serves["2"], owner.logprobs["2"] = 40, -1.02
    assert owner.is_refused(r"decode is 20% slower \(40.0 tokens a second, from 50.0\)")
    owner.serves["1"] = Failure("out of memory")  # Then its record stands.
    assert owner.is_refused("20% slower")
    owner.serves["1"] = GpuBusy("the GPU is busy")
    assert owner.is_refused("the GPU is busy")

    def serve_while_the_owner_updates():
        update_pins.update(Project.open("demo", "host"))
        return 44

    old_lock, owner.serves["1"] = owner.lock_file.read_text(), serve_while_the_owner_updates
    with pytest.raises(Failure, match="the lock of demo was written while this ran"):
        owner.upgrade()
    assert owner.live() == first
    owner.lock_file.write_text(old_lock)

    # The live release has been served again, and its new record shows that the machine has slowed.
    second = owner.upgrade().release
    assert owner.live() == second != first and "2+gc2" in owner.lock_file.read_text()
    speeds = [index.recorded_speeds(home, release)[MODEL].decode for release in (first, second)]
    assert speeds == [44, 40] and owner.served == ["2"]
    listing = sparkwheels("index.releases", "--profile", "demo").stdout
    assert re.search(rf"{second.id} +{MODEL} +1,000 +40\.0", listing)

    assert sparkwheels("index.rollback", "--profile", "demo").returncode == 0
    # Neither another pin that moves, nor pruning the release, brings its wheel back.
    assert sparkwheels("wheels.prune", "--keep", "0", "--days", "0").returncode == 0
    owner.shop.index.add_wheel("extra", "1.0")
    with (owner.shop.root / "pins/demo.toml").open("a") as profile:
        profile.write('[runtime]\npackages = ["extra"]\n')
    assert owner.is_refused(f"the hello of release {second.id}, which was rolled back")


def test_a_busy_gpu_stops_it_before_any_work(owner, monkeypatch):
    def busy(_):
        raise GpuBusy("the GPU of localhost is busy")

    monkeypatch.setattr(trial, "require_idle", busy)
    with pytest.raises(GpuBusy):
        owner.upgrade()
    assert not owner.lock_file.exists() and owner.shop.index.bytes_sent == 0


def test_it_needs_models(shop):
    shop.write('[components.hello]\nwheel = "hello"\n')
    assert "lists no models" in shop.run("wheels.upgrade", status=2)["error"]


def test_the_manuals_timer_is_valid(tmp_path):
    guide = (CHECKOUT / "docs/guides/upstream.md").read_text()
    units = dict(re.findall(r"```ini\n# \S+/(\S+)\n(.*?)```", guide, re.DOTALL))
    service = configparser.RawConfigParser()
    service.read_string(units["sparkwheels-upgrade.service"])
    for step in ("ExecStart", "ExecStopPost"):
        program, task, *words = shlex.split(service["Service"][step])
        flags = {word.removeprefix("--") for word in words if word.startswith("--")}
        assert flags <= namespace[task].help.keys()

    need(shutil.which("systemd-analyze"), "systemd-analyze")
    installed = Path(sys.executable).with_name("sparkwheels")
    for name, text in units.items():
        (tmp_path / name).write_text(text.replace(program.lstrip("-"), str(installed)))
    argv = ["systemd-analyze", "verify", *(tmp_path / name for name in units)]
    verdict = subprocess.run(argv, capture_output=True, text=True)
    assert len(units) == 2 and verdict.returncode == 0 and "upgrade" not in verdict.stderr
