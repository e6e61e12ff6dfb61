"""The plain files behind an index. Any number of processes may share them.

    format                                the version of this layout
    files/SHA256                          a wheel, sdist or artifact; and SHA256.metadata
    names/PROJECT/FILENAME.json           which bytes that name stands for
    artifacts/KEY.json                    which bytes that key stands for
    profiles/PROFILE/releases/ID.json     a manifest; and a spare copy, ID.json.copy
    profiles/PROFILE/state.json           what is listed, promoted and yanked; and state.json.copy
    incoming/                             files being written

Writers hold `lock` and put a thing on disk before whatever refers to it, so readers need no lock
and a crash leaves at worst an unlisted file.
"""

import fcntl
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from sparkindex import names, recovery
from sparkindex.disk import Incoming, is_intact, make_directory
from sparkindex.errors import DamagedManifest, Locked, Missing, NameConflict, Refused
from sparkindex.state import (
    Artifact,
    FileRecord,
    Manifest,
    State,
    empty_state,
    is_artifact,
    is_manifest,
    is_record,
    is_state,
    live,
)

FORMAT = "1"
SILENT_WAIT_SECONDS = 2  # Our own writers hold the lock for less than this.


class Store:
    def __init__(self, root: Path, report_wait: Callable[[str], object] = print) -> None:
        """`report_wait` is called when we have to wait for the lock, as during a backup."""
        self.root = root
        self._report_wait = report_wait
        self._thread = threading.local()
        with suppress(FileNotFoundError):
            found = (root / "format").read_text().strip()
            if found != FORMAT:
                raise Refused(f"{root} has format {found:.20}; this version reads format {FORMAT}")

    def blob_path(self, sha256: str) -> Path:
        return self.root / "files" / names.require_valid(sha256, names.SHA256, "sha256")

    def metadata_path(self, sha256: str) -> Path:
        return self.blob_path(sha256).with_suffix(".metadata")

    def record_path(self, filename: str) -> Path:
        return self.root / "names" / names.project_of(filename) / f"{filename.lower()}.json"

    def artifact_path(self, key: str) -> Path:
        return self.root / "artifacts" / f"{names.require_valid(key, names.SHA256, 'key')}.json"

    def state_path(self, profile: str) -> Path:
        name = names.require_valid(profile, names.PROFILE, "profile name")
        return self.root / "profiles" / name / "state.json"

    def manifest_path(self, profile: str, release: str) -> Path:
        name = names.require_valid(release, names.RELEASE, "release id")
        return self.state_path(profile).with_name("releases") / f"{name}.json"

    def profiles(self) -> list[str]:
        folders = self.root.glob("profiles/*/")
        return sorted(path.name for path in folders if names.is_valid(path.name, names.PROFILE))

    def state(self, profile: str) -> State:
        """Return a profile's state: from its file, else its copy, else rebuilt from manifests."""
        path = self.state_path(profile)
        if not path.parent.exists():
            return empty_state()
        state: State | None = _read_with_copy(path, is_state)
        return state or recovery.rebuild_state(profile, self.manifests(), self.all_records())

    def manifest(self, profile: str, release: str) -> Manifest:
        if manifest := self.readable_manifest(profile, release):
            return manifest
        if release in self.state(profile)["releases"]:
            raise DamagedManifest(profile, release)
        raise Missing(f"profile {profile} has no release {release}")

    def readable_manifest(self, profile: str, release: str) -> Manifest | None:
        """Return a manifest, or None if both it and its copy are missing or damaged."""
        path = self.manifest_path(profile, release)
        manifest: Manifest | None = _read_with_copy(path, is_manifest)
        return manifest

    def manifests(self) -> list[Manifest]:
        """Return every readable manifest, of every profile, in the order of their writing."""
        paths = sorted(self.root.glob("profiles/*/releases/*.json"), key=os.path.getmtime)
        return [found for path in paths if (found := _read_with_copy(path, is_manifest))]

    def promoted(self, profile: str, cpu: str) -> Manifest | None:
        promotion = live(self.state(profile)).get(cpu)
        return self.readable_manifest(profile, promotion["release"]) if promotion else None

    def record(self, filename: str) -> FileRecord | None:
        record: FileRecord | None = read_json(self.record_path(filename), is_record)
        return record

    def all_records(self, project: str = "*") -> list[FileRecord]:
        """Return the readable records, whether or not their files are intact."""
        paths = sorted(self.root.glob(f"names/{project}/*.json"))
        return [record for path in paths if (record := read_json(path, is_record))]

    def records(self, project: str) -> list[FileRecord]:
        """Return the intact files of a project, listed or not."""
        return list(filter(self.holds, self.all_records(names.project_name(project))))

    def holds(self, record: FileRecord, *, rehash: bool = False) -> bool:
        """Whether the file and its metadata are intact."""
        sha256, metadata_sha256 = record["sha256"], record["metadata_sha256"]
        if not is_intact(self.blob_path(sha256), sha256, record["size"], rehash=rehash):
            return False
        metadata = self.metadata_path(sha256)
        return not metadata_sha256 or is_intact(metadata, metadata_sha256, rehash=rehash)

    def artifact(self, key: str, *, rehash: bool = False) -> Artifact | None:
        """Return the artifact that is stored under `key`, if it is intact."""
        found: Artifact | None = read_json(self.artifact_path(key), is_artifact)
        if found is None:
            return None
        path = self.blob_path(found["sha256"])
        return found if is_intact(path, found["sha256"], found["size"], rehash=rehash) else None

    @contextmanager
    def locked(self, timeout: float | None = None) -> Iterator[None]:
        """Hold the writers' lock, among threads and processes. A thread may nest this."""
        if getattr(self._thread, "locked", False):
            yield
            return
        make_directory(self.root / "incoming")
        path = self.root / "lock"
        with path.open("a") as lock:
            if not _try_to_lock(lock, SILENT_WAIT_SECONDS if timeout is None else timeout):
                message = f"another program, such as a backup, holds {path}"
                if timeout is not None:
                    raise Locked(message)
                self._report_wait(f"Waiting for the index: {message}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            self._thread.locked = True
            try:
                if not (self.root / "format").exists():
                    self.write(self.root / "format", f"{FORMAT}\n".encode())
                yield
            finally:
                self._thread.locked = False

    @contextmanager
    def incoming(self) -> Iterator[Incoming]:
        """Yield a new file, which is deleted unless it is moved. It is locked while in use."""
        path = self.root / "incoming" / os.urandom(8).hex()
        with self.locked():
            file = path.open("xb")
            fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield Incoming(path, file)
        finally:
            path.unlink(missing_ok=True)
            with suppress(OSError):  # On a full disk, flushing the discarded file fails.
                file.close()

    def abandoned(self) -> Iterator[Path]:
        """Yield the files that killed writers left in incoming/. Call it with the lock held."""
        for path in self.root.glob("incoming/*"):
            try:
                with path.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, FileNotFoundError):
                continue
            yield path

    def write(self, path: Path, data: bytes) -> None:
        with self.incoming() as incoming:
            incoming.write(data)
            # Readers notice a change by its time, and the file system's clock is coarse.
            earliest = path.stat().st_mtime_ns + 1 if path.exists() else 0
            incoming.move_to(path, mtime_ns=max(time.time_ns(), earliest))

    def write_json(self, path: Path, document: object) -> None:
        self.write(path, f"{json.dumps(document, indent=1)}\n".encode())

    def write_with_copy(self, path: Path, document: object) -> None:
        """Bring a document and its spare copy up to date. The last rename commits the change."""
        for destination in (copy_of(path), path):
            if read_json(destination) != document:
                self.write_json(destination, document)

    @contextmanager
    def changing(self, profile: str) -> Iterator[State]:
        """Yield a profile's state, and commit it unless the block raises."""
        with self.locked():
            state = self.state(profile)
            yield state
            self.write_with_copy(self.state_path(profile), state)

    def add(self, incoming: Incoming, record: FileRecord, metadata: bytes | None) -> FileRecord:
        """Store a checked file under its name. The same bytes again replace a damaged copy.

        Different bytes may take a name only if the first file is lost. Otherwise a build that is
        not reproducible could never publish that key again.
        """
        incoming.sync()  # The slow part, so not under the lock.
        with self.locked():
            first = self.record(record["filename"])
            if first and first["sha256"] != record["sha256"]:
                if is_intact(self.blob_path(first["sha256"]), first["sha256"], first["size"]):
                    raise NameConflict(f"{record['filename']} already exists, with other content")
                first = None
            incoming.move_to(self.blob_path(record["sha256"]))
            if metadata is not None:
                with self.incoming() as beside:
                    beside.write(metadata)
                    beside.move_to(self.metadata_path(record["sha256"]))
            if first:
                record = {**record, "filename": first["filename"], "uploaded": first["uploaded"]}
            if record != first:
                self.write_json(self.record_path(record["filename"]), record)
            return record

    def add_artifact(self, key: str, incoming: Incoming) -> Artifact:
        """Store any file under a key, unless one is there already. Return the one that stays."""
        incoming.sync()
        with self.locked():
            if first := self.artifact(key):
                return first
            artifact = Artifact(sha256=incoming.sha256, size=incoming.size)
            incoming.move_to(self.blob_path(incoming.sha256))
            self.write_json(self.artifact_path(key), artifact)
            return artifact


def copy_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.copy")


def read_json(path: Path, is_valid: Callable[[Any], bool] = bool) -> Any:
    """Return the document in a file, or None if it is missing or damaged."""
    try:
        document = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return None
    return document if is_valid(document) else None


def _read_with_copy(path: Path, is_valid: Callable[[Any], bool]) -> Any:
    return read_json(path, is_valid) or read_json(copy_of(path), is_valid)


def _try_to_lock(file: IO[str], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.005)
