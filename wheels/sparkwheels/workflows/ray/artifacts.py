"""Pass wheels, sources and compiled parts between Ray nodes, through the index."""

import tarfile
from contextlib import suppress
from pathlib import Path

from sparkwheels.builder import parts
from sparkwheels.builder.store import Result
from sparkwheels.core.home import Home
from sparkwheels.core.pins import GitPin, PackageFile, UrlPin
from sparkwheels.index import Index, NameTaken
from sparkwheels.index.address import Address
from sparkwheels.sources import Vault, archives, git
from sparkwheels.sources.downloads import filename
from sparkwheels.sources.vault import commits_of
from sparkwheels.util import files
from sparkwheels.util.errors import Failure

PinnedSource = GitPin | PackageFile | UrlPin


class ArtifactStore(Index):
    def __init__(self, address: Address, home: Home) -> None:
        super().__init__(address)
        self.home = home

    def lost(self, name: str) -> Failure:
        return Failure(f"the index at {self.url} no longer has {name}", "Run this again.")

    def upload_wheel(self, result: Result) -> None:
        """Upload a wheel directly, which is quicker than twine. The first upload of a name wins."""
        with suppress(NameTaken):
            self.store(result.path, result.wheel.sha256)  # The index refuses other bytes.

    def receive(self, key: str, path: Path) -> None:
        with self.home.scratch("artifact") as folder, files.atomic(path) as partial:
            self.download_artifact(key, folder / "download")
            (folder / "download").replace(partial)

    def receive_part(self, part: Path) -> None:
        with parts.keeping(part) as partial:
            self.receive(part.name, partial)

    def send_source(self, vault: Vault, source: PinnedSource) -> None:
        """Upload a pinned source under its hash, which the receiving vault checks."""
        if isinstance(source, GitPin):
            for commit in commits_of(source):
                if not self.find_artifact(commit):
                    with vault.commits.pack(commit) as pack:
                        self.upload_artifact(commit, pack)
        else:
            self.upload_artifact(source.sha256, vault.file(source))

    def receive_source(self, vault: Vault, source: PinnedSource) -> None:
        if isinstance(source, GitPin):
            for commit in commits_of(source):
                if not vault.commits.has(commit):
                    with self.home.scratch("artifact") as folder:
                        self.receive(commit, pack := folder / "pack")
                        with pack.open("rb") as file:
                            vault.commits.add_pack(file, commit)
        else:
            digest = source.sha256
            vault.downloads.keep(filename(source), digest, lambda to: self.receive(digest, to))

    def send_tree(self, vault: Vault, key: str, directory: Path) -> None:
        """Upload the files of a local project, as a build would see them."""
        with self.home.scratch("artifact") as folder:
            with tarfile.open(folder / "tree.tar", "w") as tar:
                for name, path in vault.local.copy(directory, folder / "tree").items():
                    tar.add(path, f"tree/{name}")
            self.upload_artifact(key, folder / "tree.tar")

    def receive_tree(self, key: str, directory: Path) -> None:
        with self.home.scratch("artifact") as folder, files.atomic(directory) as partial:
            self.receive(key, folder / "tree.tar")
            archives.unpack(folder / "tree.tar", partial)
            # Track every file, or names such as `build` would be ignored as build output.
            git.run(partial, "init", "--quiet")
            git.run(partial, "add", "--all", "--force")
