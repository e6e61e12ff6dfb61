"""Keep one machine's paths and secrets out of a profile that goes to another."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sparkwheels.core.pins import GitPin, UrlPin, WheelsPin
from sparkwheels.lock.model import Lock
from sparkwheels.profile import Profile
from sparkwheels.sources import redact_url
from sparkwheels.util import paths
from sparkwheels.util.urls import SECRET_NAME

# A URL, or git's host:path.
_REMOTE = re.compile(r"(?!file:)([a-z][a-z0-9+.-]*://|[\w.@-]+:)", re.IGNORECASE)
# The folders of a path that starts a word.
_LOCAL_FOLDERS = re.compile(r"(?<![^\s=\"'])[/~](\S*/)?(?=[^\s/])")


def portable_table(settings: Profile) -> dict[str, Any]:
    """Return a profile's settings as one table, without logins, secrets and local paths."""
    by_hand: dict[str, Any] = dict.fromkeys(("arch", "components", "upstream_index"), True)
    by_hand["image"] = {"files"}
    table = settings.model_dump(mode="json", exclude_unset=True, exclude=by_hand)
    table |= {"format": settings.format, "arch": list(map(str, settings.arch))}
    table["models"] = list(map(portable_model, settings.models))
    table.setdefault("base", {})["image"] = settings.base.image  # The default may change.
    image = table.setdefault("image", {})
    image["files"] = {at: file.model_dump() for at, file in settings.image.downloads().items()}
    image["env"] = {k: v for k, v in settings.image.env.items() if not SECRET_NAME.search(k)}
    table["components"] = {
        name: recipe.model_dump(mode="json", exclude_unset=True, exclude_none=True)
        | ({"path": f"local/{name}"} if recipe.path else {})
        for name, recipe in settings.components.items()
    }
    cleaned: dict[str, Any] = _without_logins(table)
    return cleaned


def portable_model(entry: str) -> str:
    """Return an entry of `models`, with only the last name of each local path in it."""
    return _LOCAL_FOLDERS.sub("local/", _without_logins(entry))


def left_out(settings: Profile) -> list[str]:
    """Return the settings that `portable_table` omits, although they change the image."""
    return [
        *(f"image.files.{place}" for place in settings.image.local_files()),
        *(f"image.env.{name}" for name in settings.image.env if SECRET_NAME.search(name)),
    ]


def local_references(settings: Profile, lock: Lock, root: Path) -> Iterator[str]:
    """Yield each setting of the workspace at `root` that names a file outside of it."""
    for name, recipe in settings.components.items():
        urls = [recipe.git, recipe.index, *(new.git for new in recipe.submodules.values())]
        urls += [given for given in (recipe.sdist, recipe.wheel) if "/" in given]
        if not all(map(_REMOTE.match, filter(None, urls))):
            yield f"the source of {name}"
        if recipe.path and not Path(recipe.path).is_relative_to(root.resolve()):
            yield f"the path of {name}"
        yield from (f"patch {patch}" for patch in recipe.patches if paths.escapes(patch))
    for name, pinned in lock.pins():
        pin = pinned.pin
        urls = [pin.url] if isinstance(pin, GitPin | UrlPin) else []
        urls += [submodule.url for submodule in pin.submodules] if isinstance(pin, GitPin) else []
        urls += [wheel.url for wheel in pin.files] if isinstance(pin, WheelsPin) else []
        if not all(map(_REMOTE.match, urls)):
            yield f"the source of {name}"
    downloads = settings.image.downloads()
    for place in settings.image.files:
        if place not in downloads or not _REMOTE.match(downloads[place].url):
            yield f"image.files.{place}"
    yield from (f"model {entry}" for entry in settings.models if portable_model(entry) != entry)


def _without_logins(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_logins(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_without_logins, value))
    if isinstance(value, str):
        return re.sub(r"\b[a-z+]+://\S+", lambda url: redact_url(url[0]), value, flags=re.I)
    return value
