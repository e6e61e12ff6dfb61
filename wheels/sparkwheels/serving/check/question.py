"""One `vllm serve` command, as the check is asked about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from sparkwheels.serving import vllm_flags
from sparkwheels.serving.model_recipes.model_sources import ModelSource
from sparkwheels.serving.model_recipes.resolve import ModelSpec

# Other variables, such as LD_PRELOAD, do not change vLLM's choices and could run a recipe's code.
CHECKED_VARIABLES = ("VLLM_", "FLASHINFER_")
TRUST, NO_TRUST = "--trust-remote-code", "--no-trust-remote-code"


@dataclass(frozen=True)
class Question:
    sources: tuple[ModelSource, ...]  # The model, and then whatever else vLLM reads as it starts.
    flags: tuple[str, ...] = ()  # The words after `vllm serve MODEL`.
    env: Mapping[str, str] = field(default_factory=dict)
    has_mods: bool = False

    @classmethod
    def of(cls, spec: ModelSpec) -> Self:
        sources = tuple(source for source in spec.sources if source.role != "adapter")
        return cls(sources, spec.flags, spec.env, bool(spec.mods))

    @property
    def model(self) -> str:
        return self.sources[0].name

    @property
    def outside_image(self) -> list[ModelSource]:
        """The sources that are on the Hub or on this machine."""
        return [source for source in self.sources if source.repository or source.directory]

    @property
    def needs_image(self) -> bool:
        """Whether only the server's own image can answer: it has mods, or files of the model."""
        return self.has_mods or len(self.outside_image) < len(self.sources)

    @property
    def variables(self) -> dict[str, str]:
        """The part of `env` that the dry run gets."""
        return {name: self.env[name] for name in self.env if name.startswith(CHECKED_VARIABLES)}

    @property
    def trusts_remote_code(self) -> bool:
        names = map(vllm_flags.flag_name, self.flags)
        given = [name for name in names if name in (TRUST, NO_TRUST)]
        return given[-1:] == [TRUST]
