"""What a recipe asks the lock to pin. The text of a want is what the lock remembers it by."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from sparkwheels.sources.upstream import public


@dataclass(frozen=True)
class GitWant:
    url: str
    ref: str
    replacements: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    only_submodules: tuple[str, ...] | None = None

    def __str__(self) -> str:
        words = [f"{public(self.url)}@{self.ref}"]
        words += [
            f"{at}={public(url)}@{ref}" for at, (url, ref) in sorted(self.replacements.items())
        ]
        if self.only_submodules is not None:
            words += [f"submodules={','.join(self.only_submodules)}"]
        return " ".join(words)


@dataclass(frozen=True)
class PackageWant:
    requirement: str

    def __str__(self) -> str:
        return self.requirement


@dataclass(frozen=True)
class UrlWant:
    url: str
    sha256: str | None = None

    def __str__(self) -> str:
        return public(self.url) + (f"#sha256={self.sha256}" if self.sha256 else "")


Want = GitWant | PackageWant | UrlWant
