"""The routes under /-/: stored files, and what the sparkwheels command asks for."""

import json
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from pydantic import ValidationError, validate_call
from pypiserver.bottle_wrapper import request

from sparkindex import damage, names, receive, releases, responses
from sparkindex.disk import Incoming
from sparkindex.distribution import add_distribution
from sparkindex.errors import Missing, Refused
from sparkindex.settings import IndexSettings
from sparkindex.state import FileRecord, kept_release
from sparkindex.store import SILENT_WAIT_SECONDS, Store

MAX_JSON_BYTES = 16 << 20
CHANGES: dict[str, Callable[..., object]] = {
    change.__name__: validate_call(config={"arbitrary_types_allowed": True})(change)
    for change in (
        releases.claim,
        releases.stage,
        releases.smoke,
        releases.speed,
        releases.promote,
        releases.rollback,
        releases.mirror,
        releases.yank,
    )
}


class Api:
    def __init__(self, settings: IndexSettings, store: Store) -> None:
        self._settings = settings
        self.store = store

    def promoted(self, profile: str, cpu: str) -> object:
        return {"manifest": self.store.promoted(profile, cpu)}

    def change(self, profile: str, change: str) -> object:
        try:
            arguments = json.loads(b"".join(receive.body(self._settings, MAX_JSON_BYTES)))
        except (ValueError, RecursionError) as error:
            raise Refused(f"the body is not JSON: {error}") from error
        if not isinstance(arguments, dict):
            raise Refused("the body is not a JSON object")
        try:
            with self._locked():
                return CHANGES[change](self.store, profile, **arguments) or {}
        except ValidationError as error:
            first = error.errors()[0]
            raise Refused(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from error

    def download_file(self, sha256: str, filename: str) -> object:
        self._record(sha256, filename.removesuffix(".metadata"))
        is_metadata = filename.endswith(".metadata")
        path = self.store.metadata_path(sha256) if is_metadata else self.store.blob_path(sha256)
        return responses.download(path, self._settings.private)

    def put_file(self, sha256: str, filename: str) -> object:
        """Store a distribution without twine, which rejects many public wheels' metadata."""
        names.parse_filename(filename)  # Refuses a bad name before the body is read.
        with self._received(filename, sha256) as incoming:
            return add_distribution(self.store, filename, incoming)

    def rehash_file(self, sha256: str, filename: str) -> object:
        """Read a file again, to find damage that left its size and time as they were."""
        return {"intact": self.store.holds(self._record(sha256, filename), rehash=True)}

    def download_artifact(self, key: str, sha256: str) -> object:
        artifact = self.store.artifact(key)
        if not artifact or artifact["sha256"] != sha256:
            raise Missing("the index has no such artifact")
        return responses.download(self.store.blob_path(sha256), self._settings.private)

    def put_artifact(self, key: str, sha256: str) -> object:
        with self._received("the artifact", sha256) as incoming:
            return self.store.add_artifact(key, incoming)

    def rehash_artifact(self, key: str, sha256: str) -> object:
        return {"intact": self.store.artifact(key, rehash=True) is not None}

    def damage(self, profile: str = "", release: str = "") -> object:
        if not release:
            return {"damage": damage.in_store(self.store)}
        state = self.store.state(profile)
        kept_release(state, profile, release)  # Refuses an unknown release.
        return {"damage": damage.in_release(self.store, state, profile, release)}

    def repair(self) -> object:
        with self._locked():
            damage.repair(self.store)
        return {}

    def _record(self, sha256: str, filename: str) -> FileRecord:
        record = self.store.record(filename)
        if not record or record["sha256"] != sha256:
            raise Missing("the index has no such file")
        return record

    def _locked(self) -> AbstractContextManager[None]:
        """Take the lock. With `Prefer: wait=N`, a long wait is answered with 423 instead."""
        impatient = request.get_header("Prefer", "").startswith("wait=")
        return self.store.locked(timeout=SILENT_WAIT_SECONDS if impatient else None)

    @contextmanager
    def _received(self, name: str, sha256: str) -> Iterator[Incoming]:
        with self.store.incoming() as incoming:
            for chunk in receive.body(self._settings):
                incoming.write(chunk)
            receive.require_digest(name, sha256, incoming.sha256)
            yield incoming
