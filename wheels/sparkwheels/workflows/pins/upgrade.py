"""Move a profile forward unattended: update, build, serve its models, and only then promote.

The new pins stay in memory until the last step, so a run that fails leaves the profile, its lock
and the live release as they were.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import TypeAdapter

from sparkwheels import index
from sparkwheels.builder.budget import Budget
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release
from sparkwheels.deploy.containers.launch import LaunchOptions
from sparkwheels.serving.running.idle import GpuBusy
from sparkwheels.util import console, files
from sparkwheels.util.errors import BadInput, Failure, about, raise_all
from sparkwheels.workflows import pipeline
from sparkwheels.workflows.models import trial
from sparkwheels.workflows.models.lock_models import resolve_entry
from sparkwheels.workflows.models.trial import Measurement, Trial
from sparkwheels.workflows.pins import update_pins
from sparkwheels.workflows.pins.edit_profile import require_own_file
from sparkwheels.workflows.pins.locking import exclusive_locking
from sparkwheels.workflows.pins.update_pins import Update
from sparkwheels.workflows.project import Project
from sparkwheels.workflows.releases import drift, rolled_back
from sparkwheels.workflows.releases.images import build_image, usual_tags


@dataclass(frozen=True)
class UpgradeRequest:
    budget: Budget
    options: LaunchOptions
    tolerance: int  # How much slower than the live release a model may be, in per cent.
    component: str = ""  # This and `to` are those of pins.update.
    to: str = ""
    drift: float = 0.1  # How far a model's logprobs may move on average, beyond their own noise.


@dataclass(frozen=True)
class Comparison:
    new: Measurement
    live: Measurement | None  # None if no live release serves the model.

    @property
    def drift(self) -> float | None:
        if not (self.live and self.live.answers and self.new.answers):
            return None
        return drift.between(self.live.answers, self.new.answers)

    def objections(self, request: UpgradeRequest) -> list[Failure]:
        """Return the reasons to hold the new release back."""
        if not self.live:
            return []
        found = []
        if self.live.answers:
            allowed = drift.allowed(self.live.answers, request.drift)
            if self.drift is None:
                found.append(Failure("it gives no logprobs, although the live release does"))
            elif self.drift > allowed:
                message = (
                    f"its logprobs have drifted by {self.drift:.2f} from the live release's, and "
                    f"{allowed:.2f} is allowed"
                )
                found.append(Failure(message, f"A --drift above {request.drift} would allow more."))
        for name in ("prefill", "decode", "concurrent"):
            new, live = getattr(self.new.speed, name), getattr(self.live.speed, name)
            if new < live * (1 - request.tolerance / 100):
                message = (
                    f"{name} is {1 - new / live:.0%} slower ({new:,.1f} tokens a second, from "
                    f"{live:,.1f}), against the live release"
                )
                hint = f"A --tolerance above {request.tolerance} would allow more."
                found.append(Failure(message, hint))
        return found


@dataclass(frozen=True)
class Upgrade:
    update: Update
    release: Release
    previous: Release | None
    models: Mapping[str, Comparison] = field(default_factory=dict)

    @property
    def is_new(self) -> bool:
        return not self.previous or self.previous.id != self.release.id


def upgrade(project: Project, request: UpgradeRequest) -> Upgrade:
    """Make the newest pins live, if every model answers alike, and about as fast, with them."""
    home, started = project.home, time.monotonic()
    trials = _plan_trials(project, request)
    with home.exclusive("upgrade", "upgrading a profile"), home.in_use():
        live = index.promoted(home, project.name, project.cpu)
        try:
            trial.discard_server(home)
            trial.require_idle(request.options)  # A build would take a running model's memory.
            update, release = _update_and_build(project, request)
            result = Upgrade(update, release, live)
            if result.is_new:
                if live:
                    rolled_back.refuse_if_rolled_back(home, release, live)
                result = replace(result, models=_try_models(project, result, trials, request))
                trial.discard_server(home)
            with exclusive_locking(project):
                update.save(lambda: index.promote(home, release, age=time.monotonic() - started))
        except Failure as failure:
            failure.message += "\nThis run has changed neither the lock nor the live release."
            raise
        if result.is_new:
            for each in filter(None, [live, release]):
                rolled_back.remember(home, each)
            tags = usual_tags(project, release)
            build_image(update.project, release, tags)  # It exists by now, and only gets its tags.
    return result


def _plan_trials(project: Project, request: UpgradeRequest) -> dict[str, Trial]:
    """Return a trial for each model. Whatever the user has to mend is refused before any work."""
    if not project.profile.models:
        raise BadInput(
            f"{project.file} lists no models, so nothing could prove a new release",
            'Add a line like models = ["first-try"] at its top.',
        )
    if request.to:
        require_own_file(project)
    trials = {}
    for entry in project.profile.models:
        with about(f"{project.file}: model {entry}"):
            trials[entry] = Trial(project.home, resolve_entry(project, entry), request.options)
    return trials


def _update_and_build(project: Project, request: UpgradeRequest) -> tuple[Update, Release]:
    update = update_pins.update(project, request.component, request.to, save=False)
    built = pipeline.run(update.project, pipeline.BuildRequest(request.budget, promote=False))
    assert built.release and built.lock
    return replace(update, lock=built.lock), built.release  # The build adds the models' kernels.


def _try_models(
    project: Project, upgrade: Upgrade, trials: Mapping[str, Trial], request: UpgradeRequest
) -> dict[str, Comparison]:
    """Serve each model from the new release. Fail at the first that breaks, drifts or slows."""
    release, live = upgrade.release, upgrade.previous
    image = _image_of(upgrade.update.project, release)
    comparisons = {}
    for entry, model in trials.items():
        with about(f"release {release.id}: {entry}"):
            console.say(f"Serving {entry} from the new release, {release.id}")
            new = model.measure(image)
            _record(project.home, release, entry, new)
            comparison = Comparison(new, None)
            if live:
                comparison = _compare(project, live, entry, model, new, request)
            raise_all(comparison.objections(request))
        comparisons[entry] = comparison
    return comparisons


def _compare(
    project: Project,
    live: Release,
    entry: str,
    model: Trial,
    new: Measurement,
    request: UpgradeRequest,
) -> Comparison:
    """Compare with the live release's record, or else with the live release itself.

    A record is enough to pass, but not to fail: the machine or the model's files may have changed
    since it was made.
    """
    on_record = Comparison(new, _recorded(project.home, live, entry, new.speed.conditions))
    if on_record.live and not on_record.objections(request):
        return on_record
    image = _image_of(project, live)
    console.say(f"Serving {entry} from the live release, {live.id}, to compare")
    try:
        now = model.measure(image)
    except GpuBusy:
        raise
    except Failure as failure:
        # A new model is the commonest reason to want a new vLLM.
        console.warn(f"the live release does not serve {entry}: {failure.message}")
        return on_record
    _record(project.home, live, entry, now)
    return Comparison(new, now)


def _record(home: Home, release: Release, entry: str, measured: Measurement) -> None:
    """Keep the speed on the index, which shows it, and the much larger answers on this host."""
    index.record_speed(home, release, entry, measured.speed)
    answers = measured.answers.model_dump_json() if measured.answers else "null"
    files.write_text(_answers_file(home, release, measured.speed.conditions), answers)


def _recorded(home: Home, release: Release, entry: str, conditions: str) -> Measurement | None:
    speed = index.recorded_speeds(home, release).get(entry)
    if not speed or speed.conditions != conditions:
        return None
    try:
        stored = _answers_file(home, release, conditions).read_bytes()
        return Measurement(speed, TypeAdapter(drift.Answers | None).validate_json(stored))
    except (OSError, ValueError):
        return None


def _answers_file(home: Home, release: Release, conditions: str) -> Path:
    return home.cache / "smoke" / f"answers-{release.id}-{conditions}.json"


def _image_of(project: Project, release: Release) -> str:
    return build_image(project, release, []).tags[0]
