"""Complete the values that only sparkwheels knows: profiles, recipes and servers."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from sparkwheels.cli.flags import find_workspace
from sparkwheels.core.home import Home
from sparkwheels.core.platforms import PLATFORMS
from sparkwheels.util.errors import Failure


def _profiles() -> Iterable[str]:
    return find_workspace().profiles()


def _recipes() -> Iterable[str]:
    from sparkwheels.serving.model_recipes.recipe_collections import open_collections

    collections = open_collections(find_workspace())
    return (name for collection in collections for name in collection.recipes())


def _servers() -> Iterable[str]:
    return (record.stem for record in (Home.find().root / "servers").glob("*.json"))


def _engines() -> Iterable[str]:
    from sparkwheels.engines.choose import CHOICES

    return CHOICES


# What can follow each of these words.
VALUES: dict[str, Callable[[], Iterable[str]]] = {
    "--engine": _engines,
    "--platform": PLATFORMS.values,
    **dict.fromkeys(("--profile", "profiles.use"), _profiles),
    **dict.fromkeys(("models.serve", "models.check", "models.download"), _recipes),
    **dict.fromkeys(("models.stop", "models.logs", "models.bench", "models.key"), _servers),
}


def values_after(words: Sequence[str]) -> list[str] | None:
    """Return the candidates for a value, or None if the cursor is not at one.

    The shell does not say whether the last word is finished, so it may be the start of the value.
    """
    *_, before, last = "", "", *words
    if last in VALUES:
        return _candidates(last)
    if before in VALUES and not last.startswith("-"):
        return _candidates(before)
    return None


def _candidates(word: str) -> list[str]:
    with suppress(Failure, OSError):  # The task itself will report a broken workspace.
        # The shell expands each candidate, and a recipe's name is someone else's text.
        return sorted({name for name in VALUES[word]() if re.fullmatch(r"[\w@/.+-]+", name)})
    return []
