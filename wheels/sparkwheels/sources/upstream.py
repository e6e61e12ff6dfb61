"""Find the index that public packages come from."""

import configparser
import os
import re
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from sparkwheels.util import http
from sparkwheels.util.errors import BadInput
from sparkwheels.util.files import read_text
from sparkwheels.util.urls import redact_url

PROBE_SECONDS = 3


def default_index() -> str:
    """Return the index that uv or pip is set up for, skipping any sparkwheels index."""
    for url in _configured():
        if url and url.strip() and not is_ours(url.strip()):
            return url.strip().rstrip("/") + "/"
    from pypiserver.config import DEFAULTS

    return str(DEFAULTS.FALLBACK_URL)


def is_ours(url: str) -> bool:
    """Whether a sparkindex serves this URL: it would offer our builds as upstream's."""
    parts = urlsplit(redact_url(url))
    own = os.environ.get("SPARKWHEELS_INDEX_URL", "").strip()
    own_parts = urlsplit(redact_url(own if "://" in own else f"http://{own}"))
    if own and parts.netloc.lower() == own_parts.netloc.lower():
        return parts.path.startswith(own_parts.path.rstrip("/"))
    if not re.search(r"/[^/]+/simple/?$", parts.path):
        return False
    import requests

    try:
        answer = http.request("HEAD", url, timeout=PROBE_SECONDS, allow_redirects=False)
    except requests.RequestException:
        return False
    return any("sparkindex" in f"{name}: {value}".lower() for name, value in answer.headers.items())


def _configured() -> Iterator[str | None]:
    """Yield each setting that names an index, in the order that uv and then pip use."""
    env = os.environ
    user = Path(env.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    system = [*map(Path, (env.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"))]
    # uv takes NAME=URL here too.
    yield re.sub(r"^[\w.-]+=", "", env.get("UV_DEFAULT_INDEX", ""))
    yield env.get("UV_INDEX_URL")
    folders = [Path.cwd(), *(root / "uv" for root in (user, *system, Path("/etc")))]
    for path in _files("UV_CONFIG_FILE", [folder / "uv.toml" for folder in folders]):
        yield from _uv_indexes(path)
    yield env.get("PIP_INDEX_URL")
    folders = [Path(sys.prefix), user / "pip", Path.home() / ".pip", Path("/etc")]
    folders += [root / "pip" for root in system]
    for path in _files("PIP_CONFIG_FILE", [folder / "pip.conf" for folder in folders]):
        yield from _pip_indexes(path)


def _files(variable: str, usual: list[Path]) -> list[Path]:
    chosen = os.environ.get(variable)
    if chosen == os.devnull:
        return []
    return [path for path in ([Path(chosen), *usual] if chosen else usual) if os.path.isfile(path)]


def _uv_indexes(path: Path) -> Iterator[str | None]:
    try:
        settings = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise BadInput(f"{path}: {error}", "Mend it, or set UV_DEFAULT_INDEX.") from None
    yield from (index.get("url") for index in settings.get("index", ()) if index.get("default"))
    yield settings.get("pip", {}).get("index-url")
    yield settings.get("index-url")


def _pip_indexes(path: Path) -> Iterator[str | None]:
    settings = configparser.RawConfigParser(strict=False)
    try:
        settings.read_string(read_text(path))
    except configparser.Error:
        # The parser's own message quotes the line, which may hold a token.
        raise BadInput(f"{path} is not an INI file", "Mend it, or set PIP_INDEX_URL.") from None
    for section in ("install", "global"):
        for key in ("index-url", "index_url"):
            yield settings.get(section, key, fallback=None)
