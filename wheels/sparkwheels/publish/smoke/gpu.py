"""Find this machine's GPU, and decide whether a release's GPU checks can run on it now."""

import shutil
from dataclasses import dataclass, replace

from sparkwheels.builder.budget import spare_memory
from sparkwheels.core.platforms import Arch, parse_cpu
from sparkwheels.core.release import Release
from sparkwheels.engines import Sandbox
from sparkwheels.scripts.inspect_host import nvidia_smi
from sparkwheels.util.errors import Failure

QUERY = "--query-gpu=name,driver_version,compute_cap,memory.free"
# What one check may take. vLLM's processes hold most of it, and the seeded models little.
HOST_BYTES_PER_CHECK = 7 << 30
GPU_BYTES_PER_CHECK = 4 << 30


class GpuUnavailable(Failure):
    """This machine cannot run the release's kernels. The message says why."""


@dataclass(frozen=True)
class SmokeGpu:
    name: str
    driver: str
    free_bytes: int | None  # None for a GB10, which has only the host's memory.

    def room(self) -> int:
        """Return how many checks fit at once beside what is running, such as a served model."""
        on_host = spare_memory() // HOST_BYTES_PER_CHECK
        if self.free_bytes is None:
            return on_host
        return min(on_host, self.free_bytes // GPU_BYTES_PER_CHECK)


def find_gpu(release: Release) -> SmokeGpu:
    """Return the first GPU, if it and its driver can run the release."""
    if release.cpu != parse_cpu():
        raise GpuUnavailable(f"the release is for {release.cpu}")
    if not shutil.which("nvidia-smi"):
        raise GpuUnavailable("this machine has no NVIDIA driver")
    rows, _ = nvidia_smi(QUERY)
    try:
        name, driver, capability, mebibytes = rows[0]
        arch, driver_series = Arch.parse(capability), int(driver.partition(".")[0])
    except (IndexError, ValueError):
        raise GpuUnavailable("nvidia-smi finds no GPU") from None
    if not any(Arch.parse(each).runs_on(arch) for each in release.arch):
        raise GpuUnavailable(
            f"this GPU is {arch}, and the release is for {', '.join(release.arch)}"
        )
    if driver_series < release.driver:
        raise GpuUnavailable(f"the driver is {driver}, and the release needs {release.driver}")
    return SmokeGpu(name, driver, int(mebibytes) << 20 if mebibytes.isdecimal() else None)


def require_gpu_access(sandbox: Sandbox) -> None:
    """Check that the engine can pass the GPU on. If it cannot, the release is not at fault."""
    log = sandbox.log.with_name(f"{sandbox.log.stem}-gpu.log")
    try:
        replace(sandbox, gpu=True, log=log).run("", "true")
    except Failure:
        message = f"{sandbox.engine.name} cannot give a container the GPU; doctor says why"
        raise GpuUnavailable(message) from None
