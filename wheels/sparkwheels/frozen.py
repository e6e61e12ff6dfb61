"""The base of every value that is read from a file or handed from one stage to the next."""

import hashlib
import json

from pydantic import BaseModel, ConfigDict


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def fingerprint(value: object) -> str:
    """The sha256 of plain data or models, whatever the order of their keys."""
    text = json.dumps(value, sort_keys=True, default=lambda model: model.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()
