"""The checks of a host itself."""

from collections.abc import Mapping

from sparkwheels.core.platforms import Arch
from sparkwheels.core.release import Release
from sparkwheels.deploy.hosts.nodes import Gpu, Node
from sparkwheels.engines.emulation import require_emulator
from sparkwheels.image.naming import DRIVER_LABEL, RELEASE_LABEL
from sparkwheels.recipes.doctor import CheckResult
from sparkwheels.util.console import listing, size
from sparkwheels.util.errors import Failure

GB = 10**9
LARGEST_COMPILE = 10 * GB
FREE_MEMORY_SHARE = 0.75
KERNELS_THAT_BREAK_RDMA = ("7.0.0-1019-nvidia",)
LOW_DISK, FULL_DISK = 40 * GB, 2 * GB


def engine(node: Node, choice: str) -> CheckResult:
    if choice == "host":
        return CheckResult("skipped", "--engine host needs none")
    try:
        found = node.working_engine()
    except Failure as failure:
        if node.engine_complaints or choice != "auto" or not node.host.is_local:
            raise
        return CheckResult("warning", "none: wheels can be built, but no images", failure.hint)
    detail = f"{found.program} {found.version}"
    if node.engine_complaints:
        said = "; ".join(node.engine_complaints)
        hint = "To use Docker, start it."
        if "permission denied" in said.lower():
            hint = "To use Docker, run `sudo usermod -aG docker $USER`, and log in again."
        return CheckResult("warning", f"{detail}, because Docker does not answer ({said})", hint)
    return CheckResult("ok", detail)


def gpu(node: Node, release: Release | None) -> CheckResult:
    if node.gpu_complaint:
        hint = "After a driver update, reboot. Otherwise install the driver again."
        return CheckResult("failed", node.gpu_complaint, hint)
    if not node.gpus:
        return CheckResult("warning", "no NVIDIA GPU: this host can build, but not serve")
    names = ", ".join(dict.fromkeys(f"{each.name} ({each.capability})" for each in node.gpus))
    if release and not all(_runs_on(release, each) for each in node.gpus):
        return CheckResult(
            "failed",
            f"{names}, but release {release.id} is for {', '.join(release.arch)}",
            "Add this GPU to the profile's `arch`, and build again.",
        )
    return CheckResult("ok", names)


def arch_of(gpu: Gpu) -> Arch | None:
    """Return a GPU's arch, or None if it is older than any that we build for, or not told."""
    try:
        return Arch.parse(gpu.capability)
    except ValueError:
        return None


def _runs_on(release: Release, gpu: Gpu) -> bool:
    arch = arch_of(gpu)
    return arch is not None and any(Arch.parse(built).runs_on(arch) for built in release.arch)


def gpu_runtime(node: Node) -> CheckResult:
    if not (node.gpus and node.engine):
        return CheckResult("skipped", "needs a GPU and a container engine")
    if node.engine.passes_gpus:
        return CheckResult(
            "ok", f"the NVIDIA Container Toolkit is set up for {node.engine.program}"
        )
    step = (
        "run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
        if node.engine.store == "podman"
        else "restart Docker"
    )
    hint = f"Install nvidia-container-toolkit, then {step}."
    return CheckResult("failed", f"{node.engine.program} cannot give containers the GPU", hint)


def driver(node: Node, release: Release | None) -> CheckResult:
    if not node.gpus:
        return CheckResult("skipped", "needs a GPU")
    version = node.gpus[0].driver
    branch = int(version.partition(".")[0])
    labels = node.image.labels if node.image else {}
    if release:
        name, oldest, needed = release.id, release.driver, release.audit.get("driver_needed")
    elif labels.get(DRIVER_LABEL, "").isdigit():
        name, oldest, needed = labels.get(RELEASE_LABEL, "unknown"), int(labels[DRIVER_LABEL]), 0
    else:
        return CheckResult("skipped", f"{version}; there is no release to compare it with")
    if branch < oldest:
        detail = f"{version} is older than the {oldest} that release {name} needs"
        return CheckResult("failed", detail, "Update the driver.")
    if isinstance(needed, int) and branch < needed:
        return CheckResult(
            "warning",
            f"{version} cannot load those kernels of release {name} that need {needed}",
            "`sparkwheels wheels.audit` names them. Update the driver, or compile them natively.",
        )
    return CheckResult("ok", f"{version} is new enough for release {name}")


def kernel(node: Node) -> CheckResult:
    """Find the kernel fault that makes RDMA's `ibv_reg_mr` fail once memory is short."""
    facts = node.kernel
    if facts is None:
        return CheckResult("skipped", "the host does not tell its kernel")
    has_fault = facts.cma_free > facts.cma_total
    if not has_fault and (facts.release not in KERNELS_THAT_BREAK_RDMA or facts.kho_is_off):
        return CheckResult("ok", facts.release)
    detail = f"{facts.release} makes RDMA fail (ibv_reg_mr) when memory is short"
    if has_fault:
        detail += ": its CmaFree is above its CmaTotal"
    is_cabled = any(interface.rdma for interface in node.interfaces)
    hint = "Add kho=off to the kernel's options in /etc/default/grub, run update-grub, and reboot."
    return CheckResult("failed" if has_fault and is_cabled else "warning", detail, hint)


def emulation(*, is_required: bool) -> CheckResult:
    """Check that this machine can build for a Spark, although its CPU is another."""
    try:
        require_emulator("aarch64")
    except Failure as failure:
        return CheckResult("failed" if is_required else "skipped", failure.message, failure.hint)
    return CheckResult("ok", "can build for Sparks, with --platform linux/arm64")


def memory(node: Node) -> CheckResult:
    facts = node.memory
    detail = f"{size(facts.available)} of {size(facts.total)} available"
    if holders := [f"{h.name} (pid {h.pid}) {size(h.size)}" for h in facts.holders if h.size]:
        detail += f"; most is held by {', '.join(holders)}"
    if facts.available < LARGEST_COMPILE:
        hint = f"The largest kernels need up to {size(LARGEST_COMPILE)} to compile."
        return CheckResult("warning", detail, hint)
    if facts.available < FREE_MEMORY_SHARE * facts.total:
        return CheckResult("warning", detail, "A Spark's GPU shares it: stop what you do not need.")
    return CheckResult("ok", detail)


def disk(node: Node, others: Mapping[str, int]) -> CheckResult:
    """Check the free space. `others` gives the free bytes of further directories to check."""
    free = {**others, node.models.hub: node.models.free}
    if node.engine:
        free[node.engine.root] = node.engine.free
    path = min(free, key=free.__getitem__)
    if free[path] >= LOW_DISK:
        return CheckResult("ok", f"at least {size(free[path])} free")
    return CheckResult(
        "failed" if free[path] < FULL_DISK else "warning",
        f"only {size(free[path])} free for {path}",
        "Run `sparkwheels wheels.prune`, or remove old images and models.",
    )


def downloads(node: Node) -> CheckResult:
    if not node.models.unfinished:
        return CheckResult("ok", f"none unfinished in {node.models.hub}")
    return CheckResult(
        "warning",
        f"unfinished: {listing(node.models.unfinished)}",
        "Finish each with `sparkwheels models.download MODEL`, with HF_TOKEN set if it is gated.",
    )
