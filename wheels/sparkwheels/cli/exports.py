from dataclasses import replace
from pathlib import Path
from typing import get_args

from sparkwheels.cli.command import Outcome, command
from sparkwheels.cli.flags import ReleaseFlags
from sparkwheels.cli.wheels import BUILD_HELP
from sparkwheels.core.home import Home
from sparkwheels.core.platforms import parse_cpu
from sparkwheels.util.errors import BadInput, suggest
from sparkwheels.util.numbers import whole_number


@command("index.key", private="Print the private key, to back it up or to give to CI as a secret.")
def key(private: bool = False) -> Outcome:
    """Print the public key that this home signs its exports with."""
    from sparkwheels.exports.signing import own_signer

    signer = own_signer(Home.find())
    if private:
        return Outcome({"private_key": signer.private_key}, [signer.private_key])
    return Outcome({"key": signer.public_key}, [signer.public_key])


@command(
    "index.export",
    directory="The export's directory, new or from an earlier run.",
    files_url="Where you will serve the contents of files/, or `off`. It is remembered.",
    dependencies="`link` to them or `copy` them (default: link only to the public index).",
    python="The hosts' Pythons, such as 3.12 (default: all that the release fits).",
)
def export(
    directory: str,
    flags: ReleaseFlags,
    files_url: str = "",
    dependencies: str = "auto",
    python: str = "",
) -> Outcome:
    """Write a release as signed, static files, for any web host or a USB stick."""
    from sparkwheels.cli.views import exports as views
    from sparkwheels.workflows.exports import export as workflow
    from sparkwheels.workflows.exports.dependencies import Mode

    modes: dict[str, Mode] = {mode: mode for mode in get_args(Mode)}
    if not (mode := modes.get(dependencies.strip().lower())):
        raise BadInput(f"--dependencies is {dependencies!r}", suggest(dependencies, modes))
    if "://" in directory:
        raise BadInput("an export is written to a directory", "Name one, and then upload it.")
    request = workflow.ExportRequest(
        Path(directory).expanduser().absolute(),
        workflow.parse_files_url(files_url),
        mode,
        python.replace(",", " ").split(),
    )
    project, chosen = flags.open_release()
    if chosen.cpu != project.cpu:
        project = replace(flags, platform=chosen.cpu).open_project()
    return views.exported(chosen, request, workflow.export(project, chosen, request))


@command(
    "index.pull",
    source="The export's URL or directory.",
    key="The publisher's public key. It is remembered for this source.",
    release="A release's id (default: the one that the publisher has promoted).",
    gpu=BUILD_HELP["gpu"],
    timeout=BUILD_HELP["timeout"],
)
def pull(
    source: str, key: str = "", *, flags: ReleaseFlags, gpu: bool = True, timeout: str = "0"
) -> Outcome:
    """Take a release from someone's export, with no compile: verify, test and promote it."""
    from sparkwheels.cli.views import exports as views
    from sparkwheels.workflows.exports.pull import PullRequest, pull

    home, name, cpu = Home.find(), flags.profile.strip().lower(), parse_cpu(flags.platform)
    seconds = whole_number("--timeout", timeout)
    request = PullRequest(
        source, key, name, cpu, flags.release, flags.engine, flags.offline, gpu, seconds
    )
    return views.pulled(home, pull(home, request))


@command(
    "index.reproduce",
    component="The component to build again (default: all).",
    jobs=BUILD_HELP["jobs"],
    memory=BUILD_HELP["memory"],
)
def reproduce(
    flags: ReleaseFlags, component: str = "", jobs: str = "", memory: str = ""
) -> Outcome:
    """Check a publisher: build a release's wheels again from source, and compare the bytes."""
    from sparkwheels.builder.budget import Budget
    from sparkwheels.cli.views import exports as views
    from sparkwheels.workflows.exports.reproduce import reproduce

    budget = Budget.choose(jobs, memory)
    project, chosen = flags.open_release()
    return views.reproduced(chosen, reproduce(project, chosen, component, budget))
