"""The sources that a recipe asks the lock to pin. The lock remembers each by its text."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sparkwheels.util.urls import redact_url


@dataclass(frozen=True)
class GitSpec:
    url: str
    ref: str
    replacements: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    only_submodules: tuple[str, ...] | None = None

    def __str__(self) -> str:
        words = [f"{redact_url(self.url)}@{self.ref}"]
        words += [
            f"{at}={redact_url(url)}@{ref}" for at, (url, ref) in sorted(self.replacements.items())
        ]
        if self.only_submodules is not None:
            words += [f"submodules={','.join(self.only_submodules)}"]
        return " ".join(words)


@dataclass(frozen=True)
class PackageSpec:
    requirement: str

    def __str__(self) -> str:
        return self.requirement


@dataclass(frozen=True)
class UrlSpec:
    url: str
    sha256: str | None = None

    def __str__(self) -> str:
        return redact_url(self.url) + (f"#sha256={self.sha256}" if self.sha256 else "")


@dataclass(frozen=True)
class IndexSpec:
    """The newest wheels that fit a requirement, on an index such as one of nightly builds."""

    index: str
    requirement: str

    def __str__(self) -> str:
        return f"{self.requirement} from {redact_url(self.index)}"


SourceSpec = GitSpec | PackageSpec | UrlSpec | IndexSpec
