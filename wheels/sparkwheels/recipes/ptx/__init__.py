"""The `ptx` setting: make a published wheel's PTX loadable by the driver, or compile it.

Every profile loads this module, so the code that reads libraries is imported only when it is used.
"""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from sparkwheels.core.wheelfile import Members
from sparkwheels.recipes.base import Part
from sparkwheels.recipes.context import BuildContext
from sparkwheels.recipes.specs import PackageSpec, SourceSpec
from sparkwheels.util.errors import BadInput

PtxMode = Literal["keep", "jit", "native"]
PtxSetting = Annotated[
    PtxMode,
    BeforeValidator(lambda given: given.strip().lower() if isinstance(given, str) else given),
    Field(
        description="For kernels of upstream's wheel that reach the GPU only as PTX: "
        '"keep" them, make them loadable by `driver` ("jit"), or compile them now ("native").'
    ),
]

CUDA_AHEAD_OF_PTX = 4  # CUDA 13.x brought PTX 9.x.
OLDEST_PTXAS = (9, 0)  # As a PTX version. NVIDIA's wheels have the tools from CUDA 13.0 on.


def tools_to_lock(mode: PtxMode, driver: int, wheel: Callable[[], Path]) -> dict[str, SourceSpec]:
    """Return the packages that hold ptxas and cuobjdump, by the names that the build knows.

    "jit" needs the ptxas that the driver was released with, because that one refuses what the
    driver would. "native" takes the ptxas of the CUDA release that made the wheel's PTX.
    """
    if mode == "keep":
        return {}
    from sparkwheels.audit.rules import DRIVER_FOR_PTX
    from sparkwheels.recipes.ptx.scan import newest_ptx

    if driver < (oldest := DRIVER_FOR_PTX[OLDEST_PTXAS]):
        raise BadInput(
            f'ptx = "{mode}" needs driver {oldest} or newer, and the profile says {driver}',
            'Raise `driver`, or set ptx = "keep".',
        )
    if mode == "jit":
        major, minor = max(ptx for ptx, needed in DRIVER_FOR_PTX.items() if needed <= driver)
    else:
        major, minor = max(newest_ptx(wheel()), OLDEST_PTXAS)
    cuda = major + CUDA_AHEAD_OF_PTX
    return {
        "ptxas": PackageSpec(f"nvidia-cuda-nvcc=={cuda}.{minor}.*"),
        "cuobjdump": PackageSpec(f"nvidia-cuda-cuobjdump=={cuda}.*"),
    }


def ptx_parts(
    context: BuildContext, mode: PtxMode, wheel: Path, names: Iterable[str]
) -> list[Part]:
    """Return a part for each fatbin that `rewrite_ptx` would convert, longest first."""
    if mode == "keep":
        return []
    from sparkwheels.recipes.ptx.rewrite import PtxRewriter

    return PtxRewriter(context, mode, wheel).parts(names)


def rewrite_ptx(
    context: BuildContext, mode: PtxMode, wheel: Path, names: Iterable[str]
) -> tuple[Members, list[str]]:
    """Return those of the wheel's named members that `mode` changes, and a note that says how."""
    if mode == "keep":
        return {}, []
    from sparkwheels.recipes.ptx.rewrite import PtxRewriter

    return PtxRewriter(context, mode, wheel).rewrite(names)
