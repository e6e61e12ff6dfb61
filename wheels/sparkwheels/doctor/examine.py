"""Inspects all hosts at once, and runs every check on them."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from sparkwheels import engines
from sparkwheels.core.device import GB10
from sparkwheels.core.home import Home
from sparkwheels.core.platforms import Arch, parse_cpu
from sparkwheels.core.release import Release
from sparkwheels.deploy.hosts.host import LOCALHOST, Host
from sparkwheels.deploy.hosts.images import choose_reference
from sparkwheels.deploy.hosts.nodes import Node, inspect_node
from sparkwheels.doctor import agreement, environment, machine, software
from sparkwheels.doctor.checks import HostCheck, failed, in_background, run_check
from sparkwheels.doctor.environment import ExaminedEnvironment, Installed
from sparkwheels.doctor.index_lookup import IndexLookup
from sparkwheels.recipes.doctor import CheckResult
from sparkwheels.recipes.upstreams import DOCTOR_CHECKS
from sparkwheels.scripts.inspect_host import free_bytes
from sparkwheels.util.errors import BadInput, Failure

Checks = dict[str, Callable[[], CheckResult]]


@dataclass(frozen=True)
class DoctorRequest:
    home: Home
    profile: str
    release: str = ""
    tag: str = ""
    python: str = ""
    engine: str = "auto"
    hosts: tuple[Host, ...] = ()
    platform: str = ""  # The one to build for.

    @property
    def image(self) -> str:
        return choose_reference(self.profile, self.release, self.tag)


@dataclass(frozen=True)
class _HostReport:
    checks: list[HostCheck]
    node: Node | None = None
    runs: str | None = None  # Names its release or image, for comparing nodes.
    nccl: str | None = None  # The versions that it loads.


def examine(request: DoctorRequest) -> list[HostCheck]:
    request = _validated(request)
    lookup = IndexLookup(request.home, request.profile, request.release)
    if lookup.named:
        request = replace(request, release=lookup.named.id)
    started = [
        in_background(_examine_host, host, request, lookup)
        for host in request.hosts or (LOCALHOST,)
    ]
    reports = [report.result() for report in started]
    cpu = next((report.node.cpu for report in reports if report.node), parse_cpu())
    cpu = parse_cpu(request.platform) if request.platform else cpu
    together = {"index": lambda: lookup.check(cpu), **_agreement(reports, request)}
    return [*(check for report in reports for check in report.checks), *_run(None, together)]


def _validated(request: DoctorRequest) -> DoctorRequest:
    """Refuse bad flags first, or they would be reported as faults of a host."""
    choose_reference(request.profile, request.release, request.tag)
    if request.python and request.tag:
        raise BadInput("--python and --tag both name what to examine", "Give one of them.")
    python = request.python
    if python and all(host.is_local for host in request.hosts):
        path = Path(python).expanduser()
        found = shutil.which(path / "bin/python" if path.is_dir() else os.path.expanduser(python))
        if not found:
            hint = "Give the path of a Python, or of a virtual environment."
            raise BadInput(f"--python {python}: there is no such program", hint)
        python = os.path.abspath(found)
    for host in request.hosts:
        host.command(["true"])  # Raises if SPARKWHEELS_SSH is malformed.
    engines.check_choice(request.engine)
    parse_cpu(request.platform)
    engine = request.engine.strip().lower()
    return replace(request, profile=request.profile.lower(), python=python, engine=engine)


def _run(host: Host | None, checks: Checks) -> list[HostCheck]:
    running = [
        in_background(run_check, host.name if host else None, *item) for item in checks.items()
    ]
    return [check.result() for check in running]


def _examine_host(host: Host, request: DoctorRequest, lookup: IndexLookup) -> _HostReport:
    choice = request.engine if host.is_local else "auto"
    try:
        node = inspect_node(host, request.image, "auto" if choice == "host" else choice)
    except Exception as error:
        return _HostReport([HostCheck(host.name, "host", *failed(error))])
    if choice == "host":
        node = node.model_copy(update={"engine": None, "image": None})

    wanted = None
    with suppress(Exception):  # The check named `index` reports the error.
        wanted = lookup.release(node.cpu)
    image_named = bool(request.tag or request.hosts)
    target = environment.choose(node, request.python, request.image, image_named=image_named)
    probing = in_background(_installed, target, node, request)
    found = None if probing.exception() else probing.result()
    # The GPU and driver must suit what would run, which need not be the promoted release.
    to_run = (found.manifest if found and not request.release else None) or wanted
    state = {str(request.home.root): free_bytes(str(request.home.root))} if host.is_local else {}

    def describe_environment() -> CheckResult:
        python = probing.result().markers["python_full_version"]
        return CheckResult("ok", f"{target and target.name}, Python {python}")

    checks: Checks = {
        "engine": lambda: machine.engine(node, choice),
        "gpu": lambda: machine.gpu(node, to_run),
        "gpu runtime": lambda: machine.gpu_runtime(node),
        "driver": lambda: machine.driver(node, to_run),
        "kernel": lambda: machine.kernel(node),
        "memory": lambda: machine.memory(node),
        "disk": lambda: machine.disk(node, state),
        "downloads": lambda: machine.downloads(node),
        "environment": describe_environment,
    }
    if host.is_local and node.cpu != "aarch64":
        is_required = parse_cpu(request.platform) == "aarch64"
        checks["arm64"] = lambda: machine.emulation(is_required=is_required)
    nccl = None
    if target and found:
        outside = list(os.environ) if host.is_local else []
        context = target.context(found, _arch(node, to_run), outside)
        nccl = in_background(software.loaded_nccl, target, found)
        checks["wheels"] = lambda: software.wheels(found, wanted, named=bool(request.release))
        checks["nccl"] = lambda: software.nccl(nccl.result())
        checks |= {name: partial(check, context) for name, check in DOCTOR_CHECKS.items()}
    if request.python:
        runs = f"release {found.release_id}" if found and found.release_id else None
    else:
        runs = str(node.image) if node.image else None
    results = _run(host, checks)
    versions = nccl.result().values() if nccl and not nccl.exception() else ()
    return _HostReport(results, node, runs, " and ".join(dict.fromkeys(filter(None, versions))))


def _installed(target: ExaminedEnvironment | None, node: Node, request: DoctorRequest) -> Installed:
    if target is None:
        task = "image.build" if node.host.is_local else "image.ship"
        hint = f"Run `sparkwheels {task}`, or name a Python with --python."
        raise Failure(f"there is no image {request.image}", hint)
    return target.installed()


def _arch(node: Node, release: Release | None) -> Arch:
    """Return the arch for the recipes' checks to compile for: the GPU's, or else the release's."""
    if node.gpus and (arch := machine.arch_of(node.gpus[0])):
        return arch._replace(suffix="a") if arch.major >= 9 else arch
    return Arch.parse(release.arch[-1]) if release else GB10.arch


def _agreement(reports: list[_HostReport], request: DoctorRequest) -> Checks:
    if len(request.hosts) < 2:
        return {}
    nodes = [report.node for report in reports if report.node]
    releases = {report.node.host.name: report.runs for report in reports if report.node}
    drivers = {node.host.name: node.gpus[0].driver if node.gpus else None for node in nodes}
    nccls = {report.node.host.name: report.nccl or None for report in reports if report.node}
    remedy = software.REINSTALL if request.python else "Run `sparkwheels image.ship`."
    checks: Checks = {
        "same release": lambda: agreement.same(releases, remedy),
        "same driver": lambda: agreement.same(drivers, "Install one driver on every node."),
        "same nccl": lambda: agreement.same(nccls, f"Load one NCCL on every node. {remedy}"),
        "link": lambda: agreement.link(nodes),
        "same mtu": lambda: agreement.mtu(nodes),
    }
    if len(nodes) < 2:
        skipped = CheckResult("skipped", "fewer than two nodes answered")
        return dict.fromkeys(checks, lambda: skipped)
    return checks
