import re
from pathlib import Path
from typing import TYPE_CHECKING

from sparkwheels.cli.command import DEFAULT_PROFILE, Outcome, command
from sparkwheels.cli.flags import ReleaseFlags
from sparkwheels.cli.wheels import BUILD_HELP
from sparkwheels.util import console, files
from sparkwheels.util.errors import BadInput
from sparkwheels.util.numbers import whole_number

if TYPE_CHECKING:
    from sparkwheels.publish.smoke import checks


def _results(outcomes: "list[checks.CheckOutcome]") -> list[console.Printable]:
    """Show the checks that passed, and then those that were skipped, grouped by the reason."""
    rows = [(each.component, each.check, each.detail) for each in outcomes if each.passed]
    text: list[console.Printable] = [console.table(("passed", "check", "found"), rows), ""]
    skipped = [each for each in outcomes if not each.passed]
    for reason in dict.fromkeys(each.detail for each in skipped):
        names = (f"{each.component} {each.check}" for each in skipped if each.detail == reason)
        text += [f"Skipped, because {reason}:\n  {'; '.join(names)}.", ""]
    return text


def _save(file: str, report: str) -> None:
    if file:
        files.save(Path(file).expanduser(), report)
        console.say(f"Wrote {file}, which can be pasted into a bug report")


@command("image.base")
def base(profile: str = DEFAULT_PROFILE, engine: str = "auto", platform: str = "") -> Outcome:
    """Pull the profile's base image, and build on it in place of a bootstrapped one."""
    from sparkwheels import engines
    from sparkwheels.engines import base_image
    from sparkwheels.workflows.project import Project

    project = Project.open(profile, engine, platform)
    if project.base == base_image.BOOTSTRAP:
        hint = "Take `image` out of its [base] table to use the default."
        raise BadInput(f"{project.file} asks for a bootstrapped Debian 13", hint)
    program = engines.container_program(engine)
    base_image.pull(program, project.cpu, project.base)
    text = f"{program} now builds on {project.base}."
    return Outcome({"engine": program, "base": project.base}, [text])


@command("image.build", tag="One more tag for it.")
def build(flags: ReleaseFlags, tag: str = "") -> Outcome:
    """Make a runtime image of a release, smoke it, and tag it."""
    from sparkwheels.workflows.releases.images import build_image, usual_tags

    if not re.fullmatch(r"([a-z0-9][a-z0-9_.:/-]*(:\w[\w.-]*)?)?", tag):
        raise BadInput(f"{tag!r} is not an image's name", "Write it like vllm-node:latest.")
    project, chosen = flags.open_release()
    tags = usual_tags(project, chosen) + ([tag] if tag else [])
    image = build_image(project, chosen, tags)
    data = {
        "release": chosen.id,
        "engine": image.program,
        "tags": image.tags,
        "size": image.size,
        "smoke_seconds": image.smoke_seconds,
        "checks": [outcome.model_dump() for outcome in image.outcomes],
    }
    heading = f"{image.program} has release {chosen.id} ({console.size(image.size)}) as:"
    names = "\n  ".join([heading, *image.tags])
    return Outcome(data, [*_results(image.outcomes), names] if image.outcomes else [names])


@command(
    "wheels.smoke",
    image="Test it in its runtime image, which is built if need be.",
    model="Serve this model (a directory, or one in the Hugging Face cache) as well.",
    timeout=BUILD_HELP["timeout"],
    report="Write a short report, free of personal details, to this file.",
    promote="Promote the release if it passes.",
)
def smoke(
    flags: ReleaseFlags,
    image: bool = False,
    model: str = "",
    timeout: str = "0",
    promote: bool = False,
    report: str = "",
    remainder: tuple[str, ...] = (),
) -> Outcome:
    """Test a release as deeply as this machine allows. Words after `--` go to `vllm serve`."""
    from sparkwheels import index
    from sparkwheels.publish.smoke import checks, run
    from sparkwheels.publish.smoke.report import summarise
    from sparkwheels.serving.config_file import with_config_settings
    from sparkwheels.serving.vllm_flags import limit_memory
    from sparkwheels.workflows.releases.images import build_image

    seconds = whole_number("--timeout", timeout)
    project, chosen = flags.open_release()
    if model:
        words, note = limit_memory(with_config_settings(remainder, mounts=[]))
        remainder = tuple(words)
        if note:
            console.warn(note)
    scope = checks.Scope(slow=True, gpu="always", model=model, flags=remainder, seconds=seconds)
    with project.home.in_use(), index.connect(project.home, project.vault.upstream) as client:
        try:
            if image:
                outcomes = build_image(project, chosen, [], scope).outcomes
            else:
                outcomes = run.in_builder(project.host, client, chosen, scope)
        except checks.ChecksFailed as failure:
            _save(report, summarise(chosen, scope, failure.others, failure.failed))
            raise
        _save(report, summarise(chosen, scope, outcomes))
        if promote:
            client.promote(chosen)
    depth = checks.depth_passed(outcomes)
    live = ", and is live" if promote else ""
    verdict = f"Release {chosen.id} passed to depth {depth!r}{live}."
    data = {"release": chosen.id, "depth": depth, "checks": [o.model_dump() for o in outcomes]}
    return Outcome(data, [*_results(outcomes), verdict])
