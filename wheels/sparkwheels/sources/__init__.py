"""Pinned sources, and the vault that keeps them."""

from sparkwheels.sources import upstream
from sparkwheels.sources.local import tree_digest
from sparkwheels.sources.repositories import UpstreamState
from sparkwheels.sources.tags import select_sdist, select_wheel, select_wheels, usable
from sparkwheels.sources.vault import Vault
from sparkwheels.util.urls import redact_url

__all__ = [
    "UpstreamState",
    "Vault",
    "redact_url",
    "select_sdist",
    "select_wheel",
    "select_wheels",
    "tree_digest",
    "upstream",
    "usable",
]
