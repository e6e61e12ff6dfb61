"""Jobs whose directories belong to one run, since a node may be the driver's host as well."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sparkwheels.build.job import Job
from sparkwheels.engines import Sandbox

SHARED_BY_PARTS = ("src", "inputs", "site", "home")


@dataclass(frozen=True)
class RunJob(Job):
    run: str

    @property
    def root(self) -> Path:
        return self.project.home.work / self.run / self.target.key


@dataclass(frozen=True)
class PartJob(RunJob):
    """Builds one part, beside others, from what listing the parts left in the component's root."""

    part_name: str

    @property
    def root(self) -> Path:
        return super().root.with_name(self.part_name)

    @property
    def log(self) -> Path:
        return self.project.home.logs / f"{self.part_name}.log"

    @cached_property
    def sandbox(self) -> Sandbox:
        folders = (super(PartJob, self).root / name for name in SHARED_BY_PARTS)
        return super().sandbox.adding(writable={f.name: f for f in folders if f.exists()})
