"""What this home has seen of other people's exports: each one's key, and its newest state."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from sparkwheels.core.home import Home
from sparkwheels.exports.catalog import Catalog
from sparkwheels.exports.errors import Untrusted
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput
from sparkwheels.util.frozen import Frozen


class SeenExport(Frozen):
    location: str
    key: str
    id: str
    serial: int


class Publishers(Frozen):
    format: Literal[1] = 1
    seen: tuple[SeenExport, ...] = ()  # The most recent comes last.


def known_key(home: Home, location: str) -> str | None:
    """Return the key that the export at `location` was last read with."""
    return {seen.location: seen.key for seen in _read(home)}.get(location)


def require_current(home: Home, location: str, key: str, catalog: Catalog) -> None:
    """Refuse a state older than one seen at this location, or in another copy of this export.

    An old state is validly signed too, so whoever serves the files could otherwise bring back a
    release that the publisher has withdrawn.
    """
    for seen in _read(home):
        is_same = seen.key == key and (seen.location == location or seen.id == catalog.id)
        if is_same and catalog.serial < seen.serial:
            raise Untrusted(
                f"{location} shows an older state ({_time(catalog.serial)}) than one already seen "
                f"({_time(seen.serial)})",
                "Use an up-to-date copy. To go back to an earlier release, use index.rollback.",
            )


def remember(home: Home, location: str, key: str, catalog: Catalog) -> None:
    new = SeenExport(location=location, key=key, id=catalog.id, serial=catalog.serial)

    def is_same(old: SeenExport) -> bool:
        return (old.location, old.key, old.id) == (location, key, catalog.id)

    with home.exclusive("publishers", "remembering an export"):
        earlier = _read(home)
        newest = max([new, *filter(is_same, earlier)], key=lambda seen: seen.serial)
        seen = (*(old for old in earlier if not is_same(old)), newest)
        if seen != earlier:
            files.write_text(_path(home), Publishers(seen=seen).model_dump_json(indent=1))


def _read(home: Home) -> tuple[SeenExport, ...]:
    try:
        return Publishers.model_validate_json(_path(home).read_bytes()).seen
    except FileNotFoundError:
        return ()
    except ValueError:
        hint = "Restore it, or delete it and give each --key again."
        raise BadInput(f"{_path(home)} is damaged, or from a later sparkwheels", hint) from None


def _path(home: Home) -> Path:
    return home.root / "publishers.json"


def _time(serial: int) -> str:
    return f"{datetime.fromtimestamp(serial / 1000, UTC):%Y-%m-%d %H:%M:%S} UTC"
