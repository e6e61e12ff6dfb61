"""Let a recipe read upstream's wheels and sdists while its component is being locked."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from packaging.version import Version

from sparkwheels import sources
from sparkwheels.core.pins import PackagePin, Pinned
from sparkwheels.core.platforms import Cpu
from sparkwheels.lock.resolve import SPARK_PYTHON
from sparkwheels.recipes.specs import PackageSpec
from sparkwheels.sources import Vault


class PublishedReleases:
    """Implements `recipes.context.Releases`. Pins that the lock has already need no network."""

    def __init__(self, vault: Vault, cpu: Cpu, kept: Mapping[str, Pinned]) -> None:
        self._vault, self._cpu, self._kept = vault, cpu, kept

    def locked_version(self, name: str) -> Version | None:
        pins = (pinned.pin for pinned in self._kept.values())
        named = (pin for pin in pins if isinstance(pin, PackagePin) and pin.name == name)
        return next((Version(pin.version) for pin in named), None)

    def versions(self, name: str) -> list[Version]:
        return [] if self._vault.access.offline else self._vault.versions(name)

    def wheel(self, spec: PackageSpec) -> Path:
        return self._vault.file(sources.select_wheel(self._pin(spec), self._cpu, SPARK_PYTHON))

    @contextmanager
    def source(self, spec: PackageSpec, prefixes: tuple[str, ...]) -> Iterator[Path]:
        sdist = sources.select_sdist(self._pin(spec))
        with self._vault.home.scratch("release") as folder:
            self._vault.lay_out(sdist, folder / "src", lambda path: path.startswith(prefixes))
            yield folder / "src"

    def _pin(self, spec: PackageSpec) -> PackagePin:
        kept = self._kept.get(str(spec))
        if kept and isinstance(kept.pin, PackagePin):
            return kept.pin
        return self._vault.pin_package(spec.requirement)
