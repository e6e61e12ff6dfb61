"""Named sets of FlashInfer's modules."""

from collections.abc import Iterable

SETS = {
    "@all": ("*",),
}


def expand(words: Iterable[str]) -> list[str]:
    return sorted({glob for word in words for glob in SETS.get(word.lower(), (word,))})
