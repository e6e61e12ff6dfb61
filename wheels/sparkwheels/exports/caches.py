"""The exports that a build asks before it compiles. One that fails is named, and then left out."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from sparkwheels.core.home import Home
from sparkwheels.util import console
from sparkwheels.util.errors import Failure, Gone, Unreachable, about

if TYPE_CHECKING:  # Every build makes a `Caches`, and one with nothing to do must start quickly.
    from sparkwheels.exports.catalog import CachedWheel
    from sparkwheels.exports.reader import Export

CATALOG_SECONDS = 8  # For all caches together.


class Caches:
    """Nothing is read until a wheel is asked for."""

    def __init__(self, home: Home, listed: Sequence[tuple[str, str]], offline: bool) -> None:
        """`listed` has each cache's URL or directory, with its public key."""
        self._home, self._listed, self._offline = home, listed, offline
        self._down: set[Export] = set()

    def with_key(self, key: str) -> "Iterator[tuple[Export, CachedWheel]]":
        """Yield each cache's wheel of this key, in the order in which the user listed them."""
        for export in self._verified:
            if self.is_up(export) and (wheel := export.catalog.wheels.get(key)):
                yield export, wheel

    def holder(self, key: str) -> str | None:
        """Return the location of the first cache that has a wheel of this key."""
        return next((export.location for export, _ in self.with_key(key)), None)

    def is_up(self, export: "Export") -> bool:
        return export not in self._down

    def most_similar(
        self, name: str, inputs: Mapping[str, str], platform: Collection[str]
    ) -> "tuple[Export, CachedWheel] | None":
        """Return the wheel of this package that is likeliest to share its parts with `inputs`.

        `platform` has the labels of those inputs that every compiled part depends on.
        """
        from sparkwheels.exports.catalog import digests

        ours = digests(inputs)

        def differences(wheel: "CachedWheel") -> set[str]:
            return {label for label, _ in ours.items() ^ wheel.inputs.items()}

        candidates = [
            (export, wheel)
            for export in self._verified
            for wheel in reversed(export.catalog.wheels.values())  # The newest wins a tie.
            if self.is_up(export) and wheel.name == name and wheel.parts
            if differences(wheel).isdisjoint(platform)
        ]
        return min(candidates, key=lambda pair: len(differences(pair[1])), default=None)

    @contextmanager
    def tolerating(self, export: "Export") -> Iterator[None]:
        """Turn a failure of this cache into a warning. One that is down is not asked again."""
        try:
            yield
        except Failure as failure:
            if self.is_up(export):
                console.warn(f"not taken from the cache {export.location}: {failure.message}")
            if isinstance(failure, Unreachable) and not isinstance(failure, Gone):
                self._down.add(export)

    @cached_property
    def _verified(self) -> "list[Export]":
        """The caches whose catalogs came in time, and are signed and current."""
        exports = self._open() if self._listed else []
        if not exports:
            return []
        from multiprocessing import TimeoutError as PoolTimeout
        from multiprocessing.pool import ThreadPool

        deadline, verified = time.monotonic() + CATALOG_SECONDS, []
        # Its threads are daemons, so nothing waits for a cache that hangs.
        with ThreadPool(len(exports)) as pool:
            answers = [pool.apply_async(export.remember) for export in exports]
            for export, answer in zip(exports, answers, strict=True):
                try:
                    answer.get(max(deadline - time.monotonic(), 0))
                except (Failure, OSError, PoolTimeout) as error:
                    reason = str(error) or f"no answer within {CATALOG_SECONDS} s"
                    console.warn(f"the cache {export.location} is not used: {reason}")
                else:
                    verified.append(export)
        return verified

    def _open(self) -> "list[Export]":
        from sparkwheels.exports.reader import Export, parse_location
        from sparkwheels.exports.signing import parse_public_key

        exports = []
        for number, (url, key) in enumerate(self._listed, 1):
            with about(f"sparkwheels.toml: cache {number}"):
                location, key = parse_location(url), parse_public_key(key, "`key`")
            exports.append(Export(self._home, location, key))
        return [export for export in exports if export.is_local or not self._offline]
