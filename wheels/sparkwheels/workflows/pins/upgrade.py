"""Move a profile forward unattended: update, build, serve its models, and only then promote.

The new pins stay in memory until the last step, so a run that fails leaves the profile, its lock
and the live release as they were.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from sparkindex.state import live as live_promotions
from sparkindex.state import standing
from sparkwheels import index
from sparkwheels.builder.budget import Budget
from sparkwheels.core.release import Release
from sparkwheels.deploy.containers.launch import LaunchOptions
from sparkwheels.index import Speed, catalogue
from sparkwheels.serving.running.idle import GpuBusy
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput, Failure, about
from sparkwheels.workflows import pipeline
from sparkwheels.workflows.models import trial
from sparkwheels.workflows.models.lock_models import resolve_entry
from sparkwheels.workflows.models.trial import Trial
from sparkwheels.workflows.pins import update_pins
from sparkwheels.workflows.pins.edit_profile import ProfileEdit
from sparkwheels.workflows.pins.locking import exclusive_locking
from sparkwheels.workflows.pins.update_pins import Update
from sparkwheels.workflows.project import Project
from sparkwheels.workflows.releases.images import build_image, usual_tags


@dataclass(frozen=True)
class UpgradeRequest:
    budget: Budget
    options: LaunchOptions
    tolerance: int  # How much slower than the live release a model may be, in per cent.
    component: str = ""  # This and `to` are those of pins.update.
    to: str = ""
    is_default_profile: bool = False


@dataclass(frozen=True)
class Comparison:
    new: Speed
    live: Speed | None  # None if no live release serves the model.

    def slowdowns(self, tolerance: int) -> list[str]:
        """Describe each rate that has fallen by more than so many per cent."""
        if not self.live:
            return []
        rates = {
            "prefill": (self.new.prefill, self.live.prefill),
            "decode": (self.new.decode, self.live.decode),
        }
        return [
            f"{name} is {1 - new / live:.0%} slower ({new:,.1f} tokens a second, from {live:,.1f})"
            for name, (new, live) in rates.items()
            if new < live * (1 - tolerance / 100)
        ]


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
    """Make the newest pins live, if every model of the profile serves about as fast with them."""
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
                _refuse_if_rolled_back(project, release)
                result = replace(result, models=_try_models(project, result, trials, request))
                trial.discard_server(home)
            with exclusive_locking(project):
                update.save(lambda: index.promote(home, release, age=time.monotonic() - started))
        except Failure as failure:
            failure.message += "\nThis run has changed neither the lock nor the live release."
            raise
        if result.is_new:
            tags = usual_tags(project, release, request.is_default_profile)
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
        ProfileEdit.start(project).require_own_file()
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


def _refuse_if_rolled_back(project: Project, release: Release) -> None:
    with catalogue.reading(project.home) as store:
        state = store.state(project.name)
    if standing(state, release.id) != "kept":
        return
    if live_promotions(state)[project.cpu]["action"] == "rollback":
        raise Failure(
            f"the pins still lead to release {release.id}, which was rolled back",
            "A later run will try what comes after it. To have it again, run wheels.all.",
        )


def _try_models(
    project: Project, upgrade: Upgrade, trials: Mapping[str, Trial], request: UpgradeRequest
) -> dict[str, Comparison]:
    """Serve each model from the new release, and fail at the first that is broken or slower."""
    release, live = upgrade.release, upgrade.previous
    image = _image_of(upgrade.update.project, release)
    comparisons = {}
    for entry, model in trials.items():
        with about(f"release {release.id}: {entry}"):
            console.say(f"Serving {entry} from the new release, {release.id}")
            comparison = Comparison(model.measure(image), None)
            index.record_speed(project.home, release, entry, comparison.new)
            if live:
                comparison = _compare(project, live, entry, model, comparison.new, request)
            if slowdowns := comparison.slowdowns(request.tolerance):
                raise Failure(
                    f"{' and '.join(slowdowns)}, against the live release",
                    f"A --tolerance above {request.tolerance} would allow more.",
                )
        comparisons[entry] = comparison
    return comparisons


def _compare(
    project: Project, live: Release, entry: str, model: Trial, new: Speed, request: UpgradeRequest
) -> Comparison:
    """Compare with the live release's recorded speed, or else with its speed now.

    A record is enough to pass, but not to fail: the machine may have slowed since it was made.
    """
    recorded = index.recorded_speeds(project.home, live).get(entry)
    on_record = Comparison(
        new, recorded if recorded and recorded.conditions == new.conditions else None
    )
    if on_record.live and not on_record.slowdowns(request.tolerance):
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
    index.record_speed(project.home, live, entry, now)
    return Comparison(new, now)


def _image_of(project: Project, release: Release) -> str:
    return build_image(project, release, []).tags[0]
