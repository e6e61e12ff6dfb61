"""Remembers what was read from a file, by the hash of its bytes."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

from sparkwheels.util import files
from sparkwheels.util.frozen import Frozen, fingerprint

Value = TypeVar("Value", bound=Frozen)
_READERS = (
    *(f"audit/{name}.py" for name in ("archive", "binary", "contents", "device", "families")),
    "core/fatbin.py",
)


@cache
def _reader_hash() -> str:
    """Hash the code that reads, so that a new version does not trust an old one's entries."""
    package = Path(__file__).parents[1]
    return fingerprint([files.sha256(package / reader) for reader in _READERS])


@dataclass(frozen=True)
class Cache:
    root: Path | None  # None remembers nothing.
    settings: str  # Whatever else changes what is read.

    def get(self, model: type[Value], digest: str) -> Value | None:
        path = self._path(model, digest)
        return model.read_if_sound(path) if path else None

    def put(self, value: Value, digest: str) -> Value:
        if path := self._path(type(value), digest):
            files.write_text(path, value.model_dump_json(exclude_defaults=True))
        return value

    def _path(self, model: type[Frozen], digest: str) -> Path | None:
        if not self.root:
            return None
        edition = fingerprint([_reader_hash(), self.settings])[:12]
        return self.root / edition / f"{model.__name__.lower()}-{digest}.json"
