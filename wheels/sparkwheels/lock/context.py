"""The values that are needed to lock a profile."""

from collections.abc import Callable
from dataclasses import dataclass

from sparkwheels.core.platforms import Cpu
from sparkwheels.lock.environments import BuildHost
from sparkwheels.lock.model import Lock
from sparkwheels.profile.loaded import LoadedProfile
from sparkwheels.sources import Vault


@dataclass(frozen=True)
class LockContext:
    profile: LoadedProfile
    vault: Vault
    cpu: Cpu
    stored: Lock  # The lock on disk. Reusing its build environments saves resolving again.
    start_host: Callable[[], BuildHost]  # Called only if a build backend has to be asked.
