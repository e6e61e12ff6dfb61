"""A profile's [audit] table: what a release must hold, and which findings it may have."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from pydantic import Field, field_validator

from sparkwheels.util.errors import suggest
from sparkwheels.util.frozen import Frozen


class Policy(Frozen):
    require: tuple[str, ...] = Field(
        default=(),
        description="Kernel families that every arch must be able to load with the oldest driver.",
    )
    native: tuple[str, ...] = Field(
        default=(),
        description="Kernel families that must be machine code, with no needless PTX beside it.",
    )
    forbid: tuple[str, ...] = Field(
        default=(),
        description="Kernel families to leave out, unless they were written for one of the archs.",
    )
    accept: dict[str, str] = Field(
        default={},
        description="Findings that do not stop a release: an id or a glob, and the reason.",
    )

    @field_validator("require", "native", "forbid")
    @classmethod
    def _normalize_families(cls, given: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(re.sub(r"[\s_]+", "-", name.strip().lower()) for name in given))

    @field_validator("accept")
    @classmethod
    def _reasons_given(cls, given: dict[str, str]) -> dict[str, str]:
        for pattern, reason in given.items():
            if not reason.strip():
                raise ValueError(f"say why {pattern!r} is accepted")
        return {pattern: reason.strip() for pattern, reason in given.items()}

    def check_families(self, known: Collection[str]) -> None:
        """Raise ValueError if it names a kernel family that is not among the known ones."""
        for name in (*self.require, *self.native, *self.forbid):
            if name not in known:
                raise ValueError(f"{name!r} is not a kernel family. {suggest(name, known)}")

    def reason(self, finding_id: str) -> str | None:
        """Return why a finding is accepted: by its own id, else by the first matching glob."""
        reasons = (why for glob, why in self.accept.items() if fnmatchcase(finding_id, glob))
        return self.accept.get(finding_id) or next(reasons, None)
