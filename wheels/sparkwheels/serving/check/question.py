"""One `vllm serve` command, as the check is asked about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from sparkwheels.serving import vllm_flags
from sparkwheels.serving.model_recipes.resolve import ModelSpec

# Other variables, such as LD_PRELOAD, do not change vLLM's choices and could run a recipe's code.
CHECKED_VARIABLES = ("VLLM_", "FLASHINFER_")
NAMING_A_MODEL = ("--tokenizer", "--hf-config-path")
TRUST, NO_TRUST = "--trust-remote-code", "--no-trust-remote-code"


@dataclass(frozen=True)
class Question:
    model: str  # A Hub id or a directory.
    flags: tuple[str, ...] = ()  # The words after `vllm serve MODEL`.
    env: Mapping[str, str] = field(default_factory=dict)
    has_mods: bool = False  # Mods may add what this vLLM lacks, and the check runs none.

    @classmethod
    def of(cls, spec: ModelSpec) -> Self:
        return cls(spec.model, spec.flags, spec.env, any(mod.folder for mod in spec.mods))

    @property
    def variables(self) -> dict[str, str]:
        """The part of `env` that the dry run gets."""
        return {name: self.env[name] for name in self.env if name.startswith(CHECKED_VARIABLES)}

    @property
    def trusts_remote_code(self) -> bool:
        given = [
            name for name in map(vllm_flags.flag_name, self.flags) if name in (TRUST, NO_TRUST)
        ]
        return given[-1:] == [TRUST]

    def models(self) -> dict[str, str]:
        """Return every model whose files vLLM will read, such as a draft, with its revision."""
        draft, draft_revision = vllm_flags.draft_model(self.flags)
        others = {vllm_flags.value_of(self.flags, flag): None for flag in NAMING_A_MODEL}
        found = {
            name: revision or ""
            for name, revision in (others | {draft: draft_revision}).items()
            if isinstance(name, str) and "/" in name  # A draft may also be a method, like ngram.
        }
        return found | {self.model: vllm_flags.value_of(self.flags, "--revision") or ""}

    def as_data(self) -> list[object]:
        """Return all that the answer depends on, for a key."""
        return [self.model, self.flags, self.variables]
