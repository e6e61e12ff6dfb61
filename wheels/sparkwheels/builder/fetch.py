"""Take finished wheels and kept parts from the index or a cache, instead of building them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sparkwheels import index
from sparkwheels.builder import parts, store
from sparkwheels.builder.finalize import Record, read_record
from sparkwheels.builder.plan import Target, key_of
from sparkwheels.builder.store import Result
from sparkwheels.core.home import Home
from sparkwheels.exports.caches import Caches
from sparkwheels.exports.errors import Untrusted
from sparkwheels.util import console
from sparkwheels.util.errors import Failure
from sparkwheels.util.parallel import in_parallel

if TYPE_CHECKING:
    from sparkwheels.exports.reader import Export


def find_or_fetch(
    home: Home, targets: Sequence[Target], cpu: str, caches: Caches | None = None
) -> dict[str, Result]:
    """Return the wheels that this host, else the index, else a cache has, by target name."""
    results = {t.name: found for t in targets if (found := store.find(home, t))}
    lacking = [target for target in targets if target.name not in results]
    # Ask first, because connecting may have to start a server.
    on_index = [t for t in lacking if index.find_wheel(home, t.locked.name, t.key, cpu)]
    if on_index:
        with index.connect(home) as client:
            results |= fetch_wheels(home, client, on_index, cpu)
    if caches:
        in_cache = [t for t in lacking if t.name not in results and caches.holder(t.key)]
        results |= _fetch_each(partial(_fetch_from_caches, home, caches), in_cache)
    return results


def fetch_parts(home: Home, caches: Caches, targets: Sequence[Target]) -> None:
    """Fetch the kept parts of the cached wheel that is most like each target.

    Only a running build knows the names of its parts, and by then it has no network.
    """
    for target in targets:
        if similar := caches.most_similar(target.locked.name, target.identity, target.platform):
            export, wheel = similar
            lacking = [name for name in wheel.parts if not parts.verify(home.parts / name)]
            if lacking:
                with console.progress(f"{target.component}: fetching {len(lacking)} kept parts"):
                    in_parallel(partial(_fetch_part, caches, export), lacking)


def download_exported(export: "Export", filename: str, key: str) -> tuple[Path, Record]:
    """Download a wheel from an export, and check that its own record gives this key."""
    size = export.large_file(filename).size
    with console.progress(f"Fetching {filename.partition('+')[0]}", "bytes") as report:
        path = export.download(filename, lambda done: report(done, size))
    record = read_record(path)
    if not record.key == key_of(record.inputs) == key:
        path.unlink()
        raise Untrusted(f"{filename} of {export.location} was not built from its key's inputs")
    return path, record


def fetch_wheel(home: Home, client: index.Index, target: Target, cpu: str) -> Result | None:
    """Download, verify and keep the index's wheel of this key, if it has a good one."""
    start = time.monotonic()
    found = client.find(target.locked.name, target.key, cpu)
    if found is None:
        return None
    with home.exclusive(target.key, f"getting {target.component}"):
        path = home.cache / "downloads" / found.filename
        try:
            client.download(found, path)
        except index.DamagedFile as failure:
            console.warn(f"{failure.message}, so it is not used")
            return None
        if (record := read_record(path)).inputs != target.identity:
            path.unlink()
            raise Failure(f"{found.filename} on {client.url} was not built from this key's inputs")
        store.keep(home, path, record, found.sha256)
    result = store.find(home, target)
    return result and replace(result, action="fetched", seconds=time.monotonic() - start)


def fetch_wheels(
    home: Home, client: index.Index, targets: Sequence[Target], cpu: str
) -> dict[str, Result]:
    """Fetch several wheels in parallel, and return those that the index has, by name."""
    return _fetch_each(lambda target: fetch_wheel(home, client, target, cpu), targets)


def _fetch_each(
    fetch: Callable[[Target], Result | None], targets: Sequence[Target]
) -> dict[str, Result]:
    results = zip(targets, in_parallel(fetch, targets), strict=True)
    return {target.name: result for target, result in results if result}


def _fetch_from_caches(home: Home, caches: Caches, target: Target) -> Result | None:
    start = time.monotonic()
    for export, wheel in caches.with_key(target.key):
        with home.exclusive(target.key, f"getting {target.component}"), caches.tolerating(export):
            path, record = download_exported(export, wheel.filename, target.key)
            if record.inputs != target.identity:
                raise Untrusted(f"{wheel.filename} was built from other inputs")
            store.keep(home, path, record, export.large_file(wheel.filename).sha256, wheel.parts)
        if result := store.find(home, target):
            return replace(result, action="fetched", seconds=time.monotonic() - start)
    return None


def _fetch_part(caches: Caches, export: "Export", name: str) -> None:
    from sparkwheels.exports.catalog import part_file

    if not caches.is_up(export):
        return
    with export.home.exclusive(name, f"making {name}"), caches.tolerating(export):
        path = export.download(part_file(name))
        path.chmod(0o755 if export.large_file(path.name).executable else 0o644)
        with parts.keeping(export.home.parts / name) as kept:
            path.replace(kept)
