"""How recipes adjust what a child profile inherits, and which names a child may drop."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any, ClassVar

from sparkwheels import recipes
from sparkwheels.recipes.flashinfer.sets import SETS
from sparkwheels.recipes.upstreams import AUDITED

ComponentTable = Mapping[str, Any]  # A [components.NAME] table.


class AdjustsInheritance(ABC):
    @classmethod
    @abstractmethod
    def passed_on(cls, parent: ComponentTable, child: ComponentTable) -> dict[str, Any]:
        """Return the settings that the child inherits. Flags such as --ref count as a child."""


class CompiledOnRequest(AdjustsInheritance):
    """A recipe for a published wheel. If a child names a source, another recipe builds that."""

    repository: ClassVar[str]  # Used when a child gives `ref` but no `git`.
    takeover: ClassVar[ComponentTable]  # That other recipe, and any settings that it needs.

    @classmethod
    def passed_on(cls, parent: ComponentTable, child: ComponentTable) -> dict[str, Any]:
        if "wheel" in child or not child.keys() & {"git", "ref", "sdist", "path"}:
            return dict(parent)
        successor = recipes.find(recipes.name_in({**cls.takeover, **child}))
        known = successor.model_fields.keys() - {"wheel", "index", "sha256"}
        # Any source that the child names will replace this repository.
        settings = {**parent, **cls.takeover, "git": cls.repository}
        return {key: value for key, value in settings.items() if key in known}


def is_known_item(name: str) -> bool:
    """Say whether this is a kernel family, or a set of FlashInfer's modules."""
    return name.lower() in AUDITED.families or name.lower() in SETS


def could_be_module(name: str) -> bool:
    """Say whether this has the form of a module in one of FlashInfer's named sets."""
    # A glob that starts with a wildcard would match too many misspellings.
    globs = (glob for globs in SETS.values() for glob in globs if not glob.startswith("*"))
    return any(fnmatchcase(name, glob) for glob in globs)
