"""The client of the index. Importing this loads no HTTP library and starts no server."""

from sparkindex.state import Speed
from sparkwheels.index.address import is_remote
from sparkwheels.index.catalogue import (
    Pruned,
    claim,
    damaged_files,
    definition_folder,
    find_release,
    find_wheel,
    promote,
    promoted,
    prune,
    record_speed,
    recorded_speeds,
    release_state,
    smoke_depth,
)
from sparkwheels.index.client import Found, Index
from sparkwheels.index.connection import connect
from sparkwheels.index.errors import DamagedFile, NameTaken, Superseded
from sparkwheels.index.hosts import install_line, install_recipe, serving_hint

__all__ = [
    "DamagedFile",
    "Found",
    "Index",
    "NameTaken",
    "Pruned",
    "Speed",
    "Superseded",
    "claim",
    "connect",
    "damaged_files",
    "definition_folder",
    "find_release",
    "find_wheel",
    "install_line",
    "install_recipe",
    "is_remote",
    "promote",
    "promoted",
    "prune",
    "record_speed",
    "recorded_speeds",
    "release_state",
    "serving_hint",
    "smoke_depth",
]
