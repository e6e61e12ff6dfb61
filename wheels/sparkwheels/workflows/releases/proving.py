"""Prove a release as deeply as this machine allows, before it goes live or first serves."""

from contextlib import suppress

from sparkindex.state import GPU_DEPTHS
from sparkwheels import index
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release
from sparkwheels.engines.container import ContainerEngine
from sparkwheels.publish.smoke import run as smoke
from sparkwheels.publish.smoke.checks import ChecksFailed, Scope, depth_passed, has_gpu_checks
from sparkwheels.publish.smoke.gpu import GpuUnavailable, find_gpu
from sparkwheels.util import console
from sparkwheels.util.errors import Failure, about
from sparkwheels.workflows.project import Project


def prove(
    project: Project, client: index.Index, release: Release, *, gpu: bool = True, seconds: int = 0
) -> None:
    """Smoke-test a staged release, on the GPU too if that has room, and record the result.

    Nothing runs if the release has passed those checks before, on any host.
    """
    home = project.home
    depth = index.smoke_depth(home, release.profile, release.id)
    has_failed_here = gpu and smoke.gpu_mark(home, release, "failed").exists()
    needs_gpu_run = gpu and (depth != "serve" or has_failed_here)
    if depth is None or (needs_gpu_run and _gpu_has_room_for(release)):
        scope = Scope(gpu="if it has room" if gpu else "never", seconds=seconds)
        try:
            smoke.in_builder(project.host, client, release, scope)
        except ChecksFailed as failure:
            if failure.failed[0].depth in GPU_DEPTHS:
                failure.hint = f"{failure.hint}\n{_after_a_gpu_failure(release)}"
            raise
    # A run that passes on the GPU removes the mark.
    if has_failed_here and smoke.gpu_mark(home, release, "failed").exists():
        raise Failure(
            f"release {release.id} has failed on this machine's GPU, which is not free to retry it",
            _after_a_gpu_failure(release),
        )


def prove_kernels_once(home: Home, release: Release, image: str, program: str) -> None:
    """Run the kernel checks in the release's image, unless they have passed on a GPU before."""
    if smoke.gpu_mark(home, release, "passed").exists() or not _gpu_has_room_for(release):
        return
    state = index.release_state(home, release.profile, release.id)
    if state and state.get("gpus"):
        return
    console.say(f"Release {release.id} has never run on a GPU, so its kernels are checked first")
    engine = ContainerEngine(program, release.cpu, lambda: image)
    scope = Scope(gpu="if it has room", depths=["kernels"])
    try:
        with about(f"release {release.id}"), smoke.new_sandbox(home, engine, release) as sandbox:
            outcomes = smoke.check(home, sandbox, release, scope)
    except ChecksFailed as failure:
        failure.hint = f"{failure.hint}\nindex.rollback goes back; --no-check serves it anyway."
        raise
    if depth_passed(outcomes) in GPU_DEPTHS:
        # Recording fails on a host that has no upload token. Its own mark is then enough.
        with suppress(Failure), index.connect(home) as client:
            smoke.record(client, release, outcomes)


def _after_a_gpu_failure(release: Release) -> str:
    flags = f"--profile {release.profile} --release {release.id} --report FILE"
    return f"`wheels.smoke {flags}` writes a bug report. `wheels.all --no-gpu` promotes it anyway."


def _gpu_has_room_for(release: Release) -> bool:
    try:
        return has_gpu_checks(release) and find_gpu(release).room() > 0
    except GpuUnavailable:
        return False
