"""An audit's result."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from pydantic import JsonValue, computed_field

from sparkwheels.util.errors import Failure
from sparkwheels.util.frozen import Frozen

LoadVerdict = Literal["native", "jit", "too_new", "unloadable"]
"""`jit` is PTX that the driver compiles. `too_new` fits the GPU, but needs a newer driver."""


class Counts(Frozen):
    native: int = 0
    jit: int = 0
    too_new: int = 0
    unloadable: int = 0


class Finding(Frozen):
    id: str
    message: str
    accepted: str | None = None  # The profile's reason.


class FatbinVerdict(Frozen):
    images: tuple[str, ...]  # Such as "sm_80" and "compute_80".
    verdict: LoadVerdict
    kernels: int


class Loading(Frozen):
    """How much of one library one arch can load."""

    fatbins: Counts
    kernels: Counts
    families: dict[str, Counts]  # Kernels by family, without stubs for other GPU generations.
    driver_needed: int | None
    each: tuple[FatbinVerdict, ...]


class Library(Frozen):
    """A file with kernels."""

    path: str
    loose: bool  # A bare cubin or fatbin.
    compiled: dict[str, int]  # Kernels by image, such as "sm_121a" or "compute_80".
    on: dict[str, Loading]  # By arch, such as "12.1a".


class WheelReport(Frozen):
    filename: str
    name: str
    libraries: tuple[Library, ...]

    def compiled(self) -> dict[str, int]:
        return dict(sum((Counter(library.compiled) for library in self.libraries), Counter()))

    def kernels(self, arch: str) -> Counts:
        return total(library.on[arch].kernels for library in self.libraries)


class Report(Frozen):
    format: Literal[1] = 1
    arch: tuple[str, ...]
    driver: int
    driver_needed: int | None  # The oldest driver that loads all the code that fits, if any does.
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    wheels: tuple[WheelReport, ...]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ok(self) -> bool:
        return all(finding.accepted for finding in self.findings)

    def brief(self) -> dict[str, JsonValue]:
        """Return the summary that a release stores."""
        brief = self.model_dump(mode="json", include={"format", "ok", "driver_needed", "findings"})
        brief["wheels"] = {
            wheel.name: {
                "compiled": wheel.compiled(),
                "kernels": {arch: wheel.kernels(arch).model_dump() for arch in self.arch},
            }
            for wheel in self.wheels
        }
        return brief

    def raise_if_failed(self) -> None:
        if lines := [f"  {f.id}\n    {f.message}" for f in self.findings if not f.accepted]:
            raise Failure(
                "\n".join(["the audit failed:", *lines]),
                'Fix the build, or accept a finding in the profile: "ID" = "why" under '
                "[audit.accept].",
            )


def total(counts: Iterable[Counts]) -> Counts:
    sums: Counter[str] = Counter()
    for count in counts:
        sums.update(dict(count))
    return Counts(**sums)
