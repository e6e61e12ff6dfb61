"""Works out which image of a fatbin a GPU loads, and which driver that needs."""

from typing import NamedTuple

from sparkwheels.audit.device import DeviceImage, Fatbin
from sparkwheels.audit.report import LoadVerdict
from sparkwheels.core.platforms import Arch

# The first driver branch that compiles each PTX version: the one released with its toolkit.
DRIVER_FOR_PTX = {
    (7, 8): 520,
    (8, 0): 525,
    (8, 1): 530,
    (8, 2): 535,
    (8, 3): 545,
    (8, 4): 550,
    (8, 5): 555,
    (8, 6): 565,
    (8, 7): 570,
    (8, 8): 575,
    (9, 0): 580,
    (9, 1): 590,
    (9, 2): 595,
    (9, 3): 610,
    (9, 4): 615,
}
# Machine code runs on any driver of its toolkit's major version, given one that knows the GPU.
DRIVER_FOR_CUDA = {12: 525, 13: 580}
DRIVER_FOR_GPU = {(10, 0): 570, (10, 3): 575, (11, 0): 580, (12, 0): 570, (12, 1): 575}
BRANCH_STEP = 5


class Choice(NamedTuple):
    verdict: LoadVerdict
    image: DeviceImage  # The image that fits best; if none fits, the one with most kernels.
    driver: int | None  # The oldest driver that loads it.


def choose(fatbin: Fatbin, gpu: Arch, driver: int) -> Choice:
    """Choose as the driver does: machine code if any fits, else the PTX nearest to the GPU."""
    fitting = [image for image in fatbin if fits(image, gpu)]
    if not fitting:
        return Choice("unloadable", max(fatbin, key=lambda image: image.kernels), None)
    image = max(fitting, key=lambda image: (not image.ptx, image.arch[:2], _rank(image.arch)))
    needed = driver_for(image, gpu)
    if needed > driver:
        return Choice("too_new", image, needed)
    return Choice("jit" if image.ptx else "native", image, needed)


def fits(image: DeviceImage, gpu: Arch) -> bool:
    return image.arch.runs_on(gpu, ptx=bool(image.ptx))


def driver_for(image: DeviceImage, gpu: Arch) -> int:
    """Return the oldest driver that loads an image. Past the tables, it is a lower bound."""
    if image.ptx:
        newest = max(DRIVER_FOR_PTX)
        steps = 10 * (image.ptx[0] - newest[0]) + image.ptx[1] - newest[1]
        known = (branch for version, branch in DRIVER_FOR_PTX.items() if version >= image.ptx)
        needed = next(known, DRIVER_FOR_PTX[newest] + BRANCH_STEP * steps)
    else:
        needed = DRIVER_FOR_CUDA.get(image.cuda or 12, max(DRIVER_FOR_PTX.values()) + BRANCH_STEP)
    return max(needed, DRIVER_FOR_GPU.get((gpu.major, gpu.minor), 0))


def _rank(arch: Arch) -> int:
    return ("", "f", "a").index(arch.suffix)
