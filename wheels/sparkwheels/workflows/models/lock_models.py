"""Find the FlashInfer modules that a profile's `models` load, and record them in its lock."""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sparkwheels.core import wheelfile
from sparkwheels.engines import Sandbox
from sparkwheels.lock import environments
from sparkwheels.lock.model import Lock, LockedModel
from sparkwheels.recipes.flashinfer import jit_cache
from sparkwheels.recipes.flashinfer.jit_cache import JitCache
from sparkwheels.serving.check import Question, run
from sparkwheels.serving.check.dry_run.answer import Answer
from sparkwheels.serving.check.verdict import judge
from sparkwheels.serving.model_recipes.resolve import ModelSpec, resolve_model
from sparkwheels.util import console, files
from sparkwheels.util.errors import BadInput, Failure, about, raise_all
from sparkwheels.util.frozen import fingerprint
from sparkwheels.workflows.models.check_model import locate_models
from sparkwheels.workflows.project import Project

DECIDING = ("vllm", "flashinfer-python", "flashinfer-cubin")  # They choose a model's modules.


def stale_models(project: Project, lock: Lock) -> list[str]:
    """Return the models that the lock lacks, or has for another vLLM or other flags."""
    return [entry for entry in project.profile.models if not _is_current(project, lock, entry)]


@dataclass(frozen=True)
class UnlockedModels:
    """The models whose kernels the lock lacks. Only a built vLLM can say which those are."""

    questions: Mapping[str, Question]  # By entry of `models`.
    folders: Mapping[str, Path]
    needs: list[str]  # The components that can be built before the kernels are known.

    def add_to(self, project: Project, lock: Lock, wheels: list[Path]) -> Lock:
        """Ask the wheels of `needs`, and return the lock with their answers."""
        answers = _ask(project, lock, wheels, list(self.questions.values()), self.folders)
        models = dict(lock.models)
        for (entry, question), answer in zip(self.questions.items(), answers, strict=True):
            with about(f"{project.file}: model {entry}"):
                _require_answer(entry, question, answer)
            models[entry] = LockedModel(
                asked_of=_versions(project, lock),
                question=_question_hash(question),
                modules=tuple(sorted(answer.modules)),
            )
        ordered = {entry: models[entry] for entry in project.profile.models}
        return lock.model_copy(update={"models": ordered})


def find_unlocked(project: Project, lock: Lock, *, locked: bool) -> UnlockedModels | None:
    """Return the stale models, if there are any, with their configuration files downloaded."""
    entries, profile = stale_models(project, lock), project.profile
    if not entries:
        return None
    if locked:
        message = f"the lock does not have the kernels of {', '.join(entries)}"
        raise Failure(message, "Run wheels.all once without --locked.")
    if missing := {"vllm", jit_cache.NAME} - {part.name for part in lock.components.values()}:
        message = f"{project.file} lists models, but has no {min(missing)}"
        raise BadInput(message, "Extend quick or spark.")
    with about(f"{project.file}: models"):
        questions = {entry: _question(project, entry) for entry in entries}
        folders = locate_models(project, list(questions.values()))
    caches = {name for name, recipe in profile.components.items() if isinstance(recipe, JitCache)}
    needs = [name for name in profile.in_order() if not caches & set(profile.closure(name))]
    return UnlockedModels(questions, folders, needs)


def _is_current(project: Project, lock: Lock, entry: str) -> bool:
    locked = lock.models.get(entry)
    if not locked or locked.asked_of != _versions(project, lock):
        return False
    if "://" not in entry:
        with suppress(Failure):  # Another host need not have the model's folder or recipe.
            return locked.question == _question_hash(_question(project, entry))
    return True


def resolve_entry(project: Project, entry: str) -> ModelSpec:
    """Read an entry of `models`: MODEL, and then any flags for vLLM."""
    model, *flags = re.split(r"\s+(?=-)", entry.strip(), maxsplit=1)
    try:
        words = shlex.split("".join(flags))
    except ValueError as error:
        raise BadInput(f"{entry}: {error}", "Quote its flags as in a shell.") from None
    return resolve_model(project.workspace, model, flags=words, profile=project.name)


def _question(project: Project, entry: str) -> Question:
    return Question.of(resolve_entry(project, entry))


def _question_hash(question: Question) -> str:
    """Hash a question. A directory counts by its config.json, since its path differs by host."""
    config = Path(question.model, "config.json")
    model = files.sha256(config) if config.is_absolute() and config.exists() else question.model
    return fingerprint([model, question.flags, question.variables])[:16]


def _versions(project: Project, lock: Lock) -> str:
    """Hash the versions that choose the modules. Editing a patch must not repeat the check."""
    deciding = [component for component in lock.components.values() if component.name in DECIDING]
    sources = [
        [c.name, c.version, c.source and getattr(c.source.pin, "commit", "")] for c in deciding
    ]
    return fingerprint([sorted(sources), list(map(str, project.profile.arch))])[:16]


def _ask(
    project: Project,
    lock: Lock,
    wheels: list[Path],
    questions: list[Question],
    folders: Mapping[str, Path],
) -> list[Answer]:
    """Run the check on newly built wheels and the locked dependencies. There is no release yet."""
    host, log = project.host, project.home.logs / f"models-{project.name}.log"
    log.unlink(missing_ok=True)
    dependencies = environments.wheels_for(host, lock.runtime.packages)
    environment = environments.obtain(host, dependencies, log)
    with project.home.scratch("models") as root:
        for wheel in wheels:
            wheelfile.extract(wheelfile.members(wheel), root / "wheels")
        sandbox = environments.activate(host, Sandbox(host.engine, root, log), environment)
        sandbox = sandbox.adding({"PYTHONPATH": sandbox.path("wheels")})
        return run.ask(sandbox, project.profile.arch, questions, folders)


def _require_answer(entry: str, question: Question, answer: Answer) -> None:
    """Fail unless all of the model's modules are known. A lack of memory does not change them."""
    verdict = judge(question, answer)
    refusals = [each for each in verdict.problems if each.topic not in ("memory", "kernel")]
    raise_all([Failure(problem.message, problem.hint) for problem in refusals])
    if "kernels" not in answer.answered:
        reasons = "\n".join(each.message for each in verdict.unanswered + verdict.warnings)
        hint = "Take it out of `models`, serve it, and add its modules with models.learn."
        raise Failure(reasons, hint)
    if question.needs_image:
        console.warn(f"{entry} was asked without its mods, which may load other modules")
