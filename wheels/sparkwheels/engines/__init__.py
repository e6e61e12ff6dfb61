"""Where steps run: in a Docker or Podman container, or on the host."""

from sparkwheels.engines.base import Engine, Step, Toolchain
from sparkwheels.engines.choose import builder, check_choice, container_program
from sparkwheels.engines.sandbox import Sandbox, StepFailed

__all__ = [
    "Engine",
    "Sandbox",
    "Step",
    "StepFailed",
    "Toolchain",
    "builder",
    "check_choice",
    "container_program",
]
