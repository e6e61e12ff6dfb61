"""Keep an answer up to date on disk, and tell vLLM's refusals from the dry run's own failures."""

import json
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from .answer import Answer, Remark, Stage

UPSTREAM = {"vllm", "transformers", "flashinfer", "b12x", "compressed_tensors"}


@dataclass(frozen=True)
class Reporter:
    """An answer and its file. It is saved at each stage, so that a crash loses only the rest."""

    answer: Answer
    path: Path

    def save(self) -> None:
        self.path.write_text(json.dumps(asdict(self.answer)))

    def finish(self, *stages: Stage) -> None:
        """Mark these stages as answered, except those that have failed."""
        self.answer.answered += [stage for stage in stages if stage not in self.answer.failures]
        self.save()

    def fail(self, error: Exception, *stages: Stage) -> None:
        """Record that these stages cannot be answered. Each keeps its first reason."""
        if new := [stage for stage in stages if stage not in self.answer.failures]:
            traceback.print_exception(error)
            self.answer.failures |= dict.fromkeys(new, describe(error))

    def refuse(self, error: Exception) -> None:
        """Record an error that would stop a real server too."""
        traceback.print_exception(error)
        if isinstance(error, ModuleNotFoundError):
            self.answer.problems.append(Remark("package", describe(error), error.name or ""))
        else:
            self.answer.problems.append(Remark("config", describe(error)))

    @contextmanager
    def tolerating(self, *stages: Stage) -> Iterator[None]:
        """Let an error in the block cost these stages and no others."""
        try:
            yield
        except Exception as error:
            self.fail(error, *stages)


def is_refusal(error: Exception) -> bool:
    """Say whether vLLM, or a library of its own choosing, raised this error on purpose.

    Any other error may come from one of our stand-ins, and says nothing about a real start.
    """
    frame = traceback.extract_tb(error.__traceback__)[-1]
    if not UPSTREAM & set(Path(frame.filename).parts):
        return False
    is_explicit = (frame.line or "").startswith("raise")
    return is_explicit or isinstance(error, AssertionError | ModuleNotFoundError)


def describe(error: BaseException) -> str:
    """Return an exception's message, without the stack and echoed input that some carry."""
    if callable(errors := getattr(error, "errors", None)):  # Pydantic's, which wraps vLLM's own.
        return "; ".join(found["msg"].removeprefix("Value error, ") for found in errors())
    text = str(error.args[0]) if isinstance(error, KeyError) and error.args else str(error)
    if not text and error.__traceback__:  # A bare `assert`: its condition is the best we have.
        text = traceback.extract_tb(error.__traceback__)[-1].line or ""
    text = " ".join(text.partition("Exception raised from")[0].split())[:600]
    return text if isinstance(error, ValueError) else f"{type(error).__name__}: {text}"
