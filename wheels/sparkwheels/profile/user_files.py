"""Rules for the files that users write by hand."""

import re
import shutil
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import webencodings
from pydantic import BaseModel, BeforeValidator, ValidationError

from sparkwheels.profile.inherit import normalise
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput

Settings = TypeVar("Settings", bound=BaseModel)
# What comes along when text is copied from a web page or a chat.
PASTED = {"\u00a0": "a no-break space", "\u201c": "curly quotes", "```": "a Markdown fence"}


def check_format(given: object) -> int:
    """Return a file's format number, or raise ValueError if this release cannot read it."""
    text = str(given).strip()
    if text in ("1", "1.0"):
        return 1
    if text.isdecimal() and int(text) > 1:
        raise ValueError(f"format {text} needs a newer sparkwheels; this one reads format 1")
    raise ValueError(f"{given!r} is not a format's number; write format = 1")


Format = Annotated[Literal[1], BeforeValidator(check_format)]


@contextmanager
def parsing(path: Path, hint: str) -> Iterator[None]:
    """Report a fault that the block finds in a file's syntax or settings, and name the setting."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        setting = ".".join(map(str, first["loc"]))
        words = [str(path), setting, first["msg"].removeprefix("Value error, ")]
        raise BadInput(": ".join(filter(None, words)), hint) from None
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: {error}", hint) from None


def parse_toml(text: str) -> dict[str, Any]:
    """Parse TOML. If the line that fails has a sign of having been pasted, the error names it."""
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        if signs := [name for sign, name in PASTED.items() if sign in line]:
            raise ValueError(f"{error}: that line has {signs[0]}") from None
        raise


def read_settings(path: Path, model: type[Settings], hint: str) -> Settings:
    """Read a TOML file, whose keys may be in any letter case. One that is missing is empty."""
    with parsing(path, hint):
        text = files.read_text(path) if path.exists() else ""
        return model.model_validate(normalise(parse_toml(text)))


def spelling(keys: Iterable[str], key: str) -> str:
    """Return a key as the file spells it, which may be in any letter case."""
    return next((given for given in keys if given.lower() == key), key)


@contextmanager
def rewriting(path: Path, text: str) -> Iterator[None]:
    """Give a file this text if the block succeeds.

    A link stays a link, and the file keeps its mode, encoding, byte order mark and line ends.
    """
    target = path.resolve()
    old = target.read_bytes() if target.exists() else b""
    old_text, encoding = webencodings.decode(old, webencodings.UTF8)
    byte_order_mark = old.removesuffix(webencodings.encode(old_text, encoding))
    if "\r\n" in old_text:
        text = text.replace("\n", "\r\n")
    with files.atomic(target) as partial:
        partial.write_bytes(byte_order_mark + webencodings.encode(text, encoding))
        if target.exists():
            shutil.copymode(target, partial)
        yield
