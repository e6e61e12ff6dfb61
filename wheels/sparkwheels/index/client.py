"""The HTTP client of an index, on this host or on another."""

import os
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from pydantic_core import to_jsonable_python

from sparkindex import names
from sparkindex.damage import Damage
from sparkindex.instructions import simple_url
from sparkindex.settings import API_VERSION, USER, read_token
from sparkindex.state import Artifact, FileRecord, Manifest, Promotion, State
from sparkwheels.core.release import Release, Wheel
from sparkwheels.index import transport
from sparkwheels.index.address import Address
from sparkwheels.index.errors import DamagedFile, NameTaken
from sparkwheels.util import console, files, http, process
from sparkwheels.util.errors import BadInput, Failure, Gone
from sparkwheels.util.frozen import fingerprint


@dataclass(frozen=True)
class Found:
    filename: str
    version: str
    sha256: str
    size: int


class Index:
    def __init__(self, address: Address) -> None:
        self.url = address.url
        self._address = address

    @cached_property
    def health(self) -> dict[str, Any]:
        answer: dict[str, Any] = self._call("GET", "health", slow=True)
        if answer.get("sparkindex") != API_VERSION:
            raise Failure(
                f"the index at {self.url} is of another version",
                "Install the same sparkwheels on both hosts.",
            )
        return answer

    def profiles(self) -> list[str]:
        return list(self._call("GET", "-/profiles")["profiles"])

    def state(self, profile: str) -> State:
        state: State = self._call("GET", f"-/profiles/{profile}")
        return state

    def manifest(self, profile: str, release: str) -> Manifest:
        return dict(self._call("GET", f"{profile}/releases/{release}/manifest.json"))

    def promoted(self, profile: str, cpu: str) -> Manifest | None:
        manifest = self._call("GET", f"-/profiles/{profile}/promoted/{cpu}")["manifest"]
        return dict(manifest) if manifest else None

    def release_url(self, release: Release) -> str:
        return simple_url(self.url, release.profile, release.id)

    def read_credentials(self) -> str | None:
        """Return a netrc entry with the read-only token, or None if anyone may read."""
        if not self.health["private"]:
            return None
        host = urlsplit(self.url).hostname
        return f"machine {host} login {USER} password {read_token(self._require_token())}\n"

    def records(self, project: str) -> list[FileRecord]:
        """Return the intact files of a project, listed or not."""
        return list(self._call("GET", f"-/projects/{project}", slow=True)["files"])

    def find(self, name: str, key: str, cpu: str) -> Found | None:
        """Return the first intact wheel with this key that fits the CPU, from any profile."""
        return first_match(self.records(name), key, cpu)

    def download(self, wheel: Found | Wheel, destination: Path) -> None:
        """Download and verify a wheel, resuming an earlier attempt if there was one."""
        self._download(_file_route(wheel.sha256, wheel.filename), wheel, destination)

    def change(self, profile: str, change: str, **arguments: object) -> Any:
        """Have the server call the function of `sparkindex.releases` that is named `change`."""
        body = to_jsonable_python(arguments)
        return self._call("POST", f"-/profiles/{profile}/{change}", json=body)

    def claim(self, profile: str, names: Iterable[str]) -> None:
        """Keep these names from ever being redirected upstream."""
        self.change(profile, "claim", projects=list(names))

    def upload(self, profile: str, path: Path, expected_sha256: str = "") -> None:
        """Upload a wheel with twine. No page lists it until a release that has it is staged."""
        self.claim(profile, [names.project_of(path.name)])
        sha256 = expected_sha256 or files.sha256(path)
        if self._holds(path.name, sha256):
            return
        if expected_sha256 and files.sha256(path) != expected_sha256:
            raise Failure(f"{path} is damaged, so it was not uploaded", "Run this again.")
        self._require_within_limit(path)
        # twine holds the token, so it runs outside the workspace and imports nothing from there.
        twine = [sys.executable, "-P", "-m", "twine", "--no-color", "upload"]
        options = ["--disable-progress-bar", "--non-interactive"]
        options += ["--config-file", os.devnull, "--username", USER]
        bundle = http.ca_bundle()
        env = {
            "TWINE_PASSWORD": self._require_token(),
            "COLUMNS": "1000",
            "TWINE_CERT": bundle and os.path.abspath(bundle),
        }
        try:
            with console.progress(f"Uploading {path.name.partition('+')[0]}"):
                target = ["--repository-url", f"{self.url}/", str(path.absolute())]
                process.run([*twine, *options, *target], cwd=Path("/"), env=env)
        except process.CommandFailed as error:
            if not self._holds(path.name, sha256):
                reason = error.output.rpartition("ERROR")[2].strip().splitlines()[-2:]
                words = " ".join(" ".join(reason).split())
                raise Failure(f"{path.name} could not be uploaded: {words}") from error

    def stage(self, release: Release) -> None:
        self.change(release.profile, "stage", manifest=release)

    def record_smoke(
        self,
        release: Release,
        depth: str,
        checks: list[dict[str, Any]],
        gpu: str = "",
        driver: str = "",
    ) -> None:
        """Record a passed smoke test. Name the `gpu` and `driver` if it used a GPU."""
        result = {"depth": depth, "checks": checks}
        self.change(
            release.profile, "smoke", release=release.id, result=result, gpu=gpu, driver=driver
        )

    def promote(self, release: Release, age: float | None = None) -> None:
        """Make a release live. Given the seconds since its build began, it may be `Superseded`."""
        self.change(release.profile, "promote", release=release.id, age=age)

    def rollback(self, profile: str, cpu: str, release: str = "") -> Promotion:
        promotion: Promotion = self.change(profile, "rollback", cpu=cpu, release=release)
        return promotion

    def yank(self, profile: str, filename: str, reason: str, undo: bool) -> None:
        self.change(profile, "yank", filename=filename, reason=reason, undo=undo)

    def mirror(self, release: Release, hashes: Mapping[Path, str]) -> None:
        """Serve a release's locked dependencies from these files, which must be all it needs."""
        with console.progress("Mirroring") as report:
            for done, (path, sha256) in enumerate(hashes.items()):
                report(done, len(hashes))
                self.store(path, sha256)
        filenames = [path.name for path in hashes]
        self.change(release.profile, "mirror", release=release.id, files=filenames)

    def store(self, path: Path, sha256: str) -> None:
        """Put a file on the index, without twine. No page lists it."""
        if not self._holds(path.name, sha256):
            self._put(_file_route(sha256, path.name), path)

    def find_artifact(self, key: str) -> Artifact | None:
        """Return the file that is stored under `key`, which can be any text."""
        artifact: Artifact | None = self._call("GET", _artifact_route(key), slow=True)["artifact"]
        return artifact

    def upload_artifact(self, key: str, path: Path) -> None:
        """Store any file under a key, unless one is there. No page lists it, and prune frees it."""
        if not self.find_artifact(key):
            self._put(f"{_artifact_route(key)}/{files.sha256(path)}", path)

    def download_artifact(self, key: str, destination: Path) -> None:
        artifact = self.find_artifact(key)
        if artifact is None:
            raise Failure(f"the index at {self.url} no longer has {key}", "Run this again.")
        found = Found(filename=key, version="", **artifact)
        self._download(f"{_artifact_route(key)}/{found.sha256}", found, destination)

    def all_records(self) -> list[FileRecord]:
        """Return the record of every stored wheel and sdist, intact or not."""
        return list(self._call("GET", "-/files")["files"])

    def rehash(self, filename: str, sha256: str) -> None:
        """Have the index read a file again, and stop offering it if it is damaged."""
        self._call("POST", _file_route(sha256, filename))

    def damage(self, release: Release | None = None) -> list[Damage]:
        """Return what is missing or damaged, of one release or of the whole index."""
        part = f"/{release.profile}/releases/{release.id}" if release else ""
        return list(self._call("GET", f"-/damage{part}", slow=True)["damage"])

    def repair(self) -> None:
        """Have the index repair whatever needs no copy from elsewhere."""
        self._call("POST", "-/repair")

    def _download(self, route: str, found: Found | Wheel, destination: Path) -> None:
        from filelock import FileLock

        from sparkwheels.sources.access import Access
        from sparkwheels.sources.downloads import WrongHash, complete_download
        from sparkwheels.sources.web import TooLarge, Web

        token = self._address.token
        login = f"://{USER}:{quote(token, safe='')}@" if token else "://"
        web = Web(Access(credentials=[self.url.replace("://", login, 1)]))
        url = f"{self.url}/{route}"
        unfinished = destination.with_name(f".{found.sha256}.partial")
        destination.parent.mkdir(parents=True, exist_ok=True)
        lock = unfinished.with_suffix(".lock")
        label = f"Fetching {found.filename.partition('+')[0]}"
        with FileLock(lock), console.progress(label, "bytes") as report:
            fetch = partial(
                web.download, url, advance=lambda done: report(done, found.size), limit=found.size
            )
            try:
                complete_download(unfinished, found.sha256, fetch)
            except (WrongHash, TooLarge, Gone) as error:
                # Have the index hash its copy again. It refuses a token that can only read.
                with suppress(Failure):
                    self._call("POST", route)
                fault = "is gone" if isinstance(error, Gone) else "does not have its sha256"
                raise DamagedFile(
                    f"{found.filename} from {self.url} {fault}",
                    "Run index.verify on the host that built it.",
                ) from None
            else:
                unfinished.replace(destination)
            finally:
                lock.unlink(missing_ok=True)

    def _put(self, route: str, path: Path) -> None:
        self._require_within_limit(path)
        with path.open("rb") as file:
            self._call("PUT", route, data=file)

    def _holds(self, filename: str, sha256: str) -> bool:
        """Whether the index has this file. Raises `NameTaken` if it has other bytes there."""
        for record in self.records(names.project_of(filename)):
            if record["filename"].lower() == filename.lower():
                if record["sha256"] != sha256:
                    raise NameTaken(f"the index already has {filename}, with other content")
                return True
        return False

    def _require_within_limit(self, path: Path) -> None:
        if path.stat().st_size > (limit := self.health["max_bytes"]):
            raise Failure(
                f"{path.name} is larger than the index's limit of {console.size(limit)}",
                "Start the index with a higher --max-gb.",
            )

    def _require_token(self) -> str:
        if not self._address.token:
            raise BadInput(f"the index at {self.url} needs a token for this", transport.TOKEN_HINT)
        return self._address.token

    def _call(self, method: str, route: str, **options: Any) -> Any:
        return transport.call(self._address, method, route, **options)


def first_match(records: list[FileRecord], key: str, cpu: str) -> Found | None:
    """Return the earliest of these wheels that has the key and fits the CPU."""
    if key.isdecimal():
        key = str(int(key))  # A version drops the leading zeros of a number.
    for record in sorted(records, key=lambda record: record["uploaded"]):
        filename = record["filename"]
        fits = filename.endswith(("-any.whl", f"_{cpu}.whl"))
        if fits and record["version"].endswith((f".{key}", f"+{key}")):
            return Found(filename, record["version"], record["sha256"], record["size"])
    return None


def _artifact_route(key: str) -> str:
    return f"-/artifacts/{fingerprint(key)}"


def _file_route(sha256: str, filename: str) -> str:
    return f"-/files/{sha256}/{quote(filename)}"
