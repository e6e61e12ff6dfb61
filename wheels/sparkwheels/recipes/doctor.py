"""What a recipe needs in order to give `doctor` a check of its upstream."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from sparkwheels.core.platforms import Arch

Status = Literal["ok", "warning", "failed", "skipped"]
REBUILD = "Run `sparkwheels image.build`, then `image.ship` for other nodes."


class CheckResult(NamedTuple):
    status: Status
    detail: str
    hint: str | None = None


@dataclass(frozen=True)
class DoctorContext:
    """The Python environment that is being examined."""

    versions: Mapping[str, str]  # Each installed package's version, by its name.
    has_server: bool  # Whether the model server can be imported.
    torch_cuda: str | None  # The CUDA version that its torch was built for.
    is_image: bool
    arch: Arch  # The GPU's architecture.
    outside_variables: Sequence[str]  # The names of the variables that are set in the user's shell.
    call: Callable[..., Any]  # Takes a script, a function's name and arguments, and runs it there.
