"""The base of every value that is read from a file or handed from one stage to the next."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, model_validator

from sparkwheels.util.errors import suggest


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        known = cls.__pydantic_fields__
        if isinstance(given, dict) and (unknown := given.keys() - known):
            raise ValueError(f"unknown key {min(unknown)!r}. {suggest(min(unknown), known)}")
        return given

    @classmethod
    def read_if_sound(cls, path: Path) -> Self | None:
        """Read a record of ours that can be made again. One that is missing or damaged is None."""
        with suppress(OSError, ValueError):
            return cls.model_validate_json(path.read_bytes())
        return None


def fingerprint(value: object) -> str:
    """Return the sha256 of JSON data, whatever the order of its keys.

    It refuses models on purpose: a stored key must not change because a class gained a field.
    """
    text = json.dumps(value, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()
