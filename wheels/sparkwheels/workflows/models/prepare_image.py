"""Check that a model will start, make its server's image, and give that to every node."""

from collections.abc import Sequence

from sparkwheels import engines, index
from sparkwheels.core.home import Home
from sparkwheels.core.release import Release
from sparkwheels.deploy.containers.launch import LaunchOptions
from sparkwheels.deploy.hosts.host import LOCALHOST
from sparkwheels.deploy.hosts.images import StoredImage
from sparkwheels.deploy.hosts.nodes import Node, inspect_node
from sparkwheels.deploy.shipping.ship import ship
from sparkwheels.image import naming
from sparkwheels.profile.defaults import default_profile
from sparkwheels.serving.check import Question
from sparkwheels.serving.running.request import ServeRequest
from sparkwheels.util import console
from sparkwheels.util.errors import Failure, raise_all
from sparkwheels.util.timing import Stopwatch
from sparkwheels.workflows.models.check_model import check_model
from sparkwheels.workflows.models.server_image import release_image, with_mods
from sparkwheels.workflows.project import Project
from sparkwheels.workflows.releases.proving import prove_kernels_once


def prepare_image(
    home: Home, request: ServeRequest, nodes: Sequence[Node], stopwatch: Stopwatch
) -> tuple[str, list[str]]:
    """Return the image's tag, and the FlashInfer modules that it lacks for this model."""
    spec, options, tag = request.spec, request.options, request.flags.tag
    if tag:
        here = inspect_node(LOCALHOST, tag, options.engine).image
        if any(_is_for_cuda(image) for image in (here, nodes[0].image) if image):
            _require_a_gpu(nodes)
        image = with_mods(home, spec, tag, options.engine, options.env)
        missing: list[str] = []
    else:
        image, missing = _from_release(home, request, nodes, stopwatch)
    _ship(image, options)
    stopwatch.lap("image")
    return image, missing


def _from_release(
    home: Home, request: ServeRequest, nodes: Sequence[Node], stopwatch: Stopwatch
) -> tuple[str, list[str]]:
    spec, options, flags = request.spec, request.options, request.flags
    project = Project.open(spec.profile or default_profile(), options.engine)
    release = index.find_release(home, project.name, project.cpu, flags.release)
    if release.images_only or any(pin.name == "torch" for pin in release.dependencies):
        _require_a_gpu(nodes)

    # An image takes minutes to build, so the check comes first unless it needs the image.
    question, missing = Question.of(spec), []
    if flags.check and not question.needs_image:
        missing = _check(project, question, release)
        stopwatch.lap("check")
    plain = release_image(project, release)
    image = with_mods(home, spec, plain, options.engine, options.env)
    stopwatch.lap("image")
    if flags.check and question.needs_image:
        missing = _check(project, question, release, image)
    if flags.check and any(node.host.is_local and node.gpus for node in nodes):
        prove_kernels_once(home, release, plain, engines.container_program(options.engine))
    stopwatch.lap("check")
    return image, missing


def _is_for_cuda(image: StoredImage) -> bool:
    """Say whether an image is one of ours with FlashInfer, or is made from one of NVIDIA's."""
    has_flashinfer = "flashinfer-python==" in image.labels.get(naming.PINS_LABEL, "")
    return has_flashinfer or "NVIDIA" in image.labels.get("maintainer", "")


def _require_a_gpu(nodes: Sequence[Node]) -> None:
    hint = "Name a Spark with --hosts. If this is one, run `sparkwheels doctor`."
    raise_all(
        [
            Failure(f"{node.host}: {node.gpu_complaint or 'vLLM needs an NVIDIA GPU'}", hint)
            for node in nodes
            if not node.gpus
        ]
    )


def _check(project: Project, question: Question, release: Release, image: str = "") -> list[str]:
    """Refuse a model that will not start. Return the modules that it has to compile."""
    skip = "--no-check starts it regardless."
    try:
        verdict = check_model(project, question, release, image)
        for warning in verdict.warnings:
            console.warn(f"{warning.message} {warning.hint}".strip())
        raise_all([Failure(problem.message, problem.hint) for problem in verdict.problems])
    except Failure as failure:
        failure.hint = f"{failure.hint}\n{skip}" if failure.hint else skip
        raise
    for unanswered in verdict.unanswered:
        console.warn(unanswered.message)
    if not verdict.complete:
        console.warn("it is not known whether this model will start; trying it")
    return [kernel.name for kernel in verdict.kernels if kernel.status == "missing"]


def _ship(image: str, options: LaunchOptions) -> None:
    """Copy the image to the other nodes, unless this machine lacks it: they may have it already."""
    others = [host for host in options.hosts if not host.is_local]
    if others and inspect_node(LOCALHOST, image, options.engine).image:
        deliveries = ship(image, others, options.engine).deliveries
        raise_all([Failure(f"{d.host}: {d.error}", d.hint) for d in deliveries if d.error])
