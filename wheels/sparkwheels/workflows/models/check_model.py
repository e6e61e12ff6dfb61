"""Check models against a release. Answers are kept, so the same question is quick the next time."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from sparkwheels import index
from sparkwheels.core.platforms import Arch
from sparkwheels.core.release import Release
from sparkwheels.engines import Sandbox
from sparkwheels.lock import environments
from sparkwheels.serving.check import Question, Verdict, model_files, run
from sparkwheels.serving.check.verdict import judge
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput
from sparkwheels.util.frozen import fingerprint
from sparkwheels.workflows.project import Project


def check_model(project: Project, question: Question, release: Release | None = None) -> Verdict:
    """Say whether a release, by default the promoted one, will start this model."""
    release = release or index.find_release(project.home, project.name, project.cpu)
    return check_models(project, [question], release)[0]


def check_models(
    project: Project, questions: Sequence[Question], release: Release
) -> list[Verdict]:
    if not any(wheel.name == "vllm" for wheel in release.wheels):
        raise BadInput(f"profile {release.profile} has no vLLM", "Name another with --profile.")
    folders = locate_models(project, questions)
    paths = []
    for question in questions:
        contents = [model_files.identity(folders[name]) for name in question.models()]
        key = fingerprint([run.version(), release.id, question.as_data(), contents])
        paths.append(project.home.cache / "checks" / f"{key[:24]}.json")
    pairs = list(zip(paths, questions, strict=True))
    answers = {path: run.parse_answer(path.read_bytes()) for path in paths if path.exists()}
    if new := {path: question for path, question in pairs if path not in answers}:
        archs = [Arch.parse(arch) for arch in release.arch]
        with release_sandbox(project, release, "check") as sandbox:
            asked = run.ask(sandbox, archs, list(new.values()), folders)
        for path, answer in zip(new, asked, strict=True):
            answers[path] = answer
            if answer.asked:  # If not, the cause may pass, as a lack of memory does.
                files.write_text(path, json.dumps(asdict(answer)))
    return [judge(question, answers[path]) for path, question in pairs]


def locate_models(project: Project, questions: Iterable[Question]) -> dict[str, Path]:
    """Return the folder of small files for each model that the questions name."""
    return {
        name: model_files.locate(project.home, name, revision, offline=project.offline)
        for question in questions
        for name, revision in question.models().items()
    }


@contextmanager
def release_sandbox(project: Project, release: Release, purpose: str) -> Iterator[Sandbox]:
    """Yield a sandbox with no network, in which the release is installed. It is smoke's."""
    from sparkwheels.publish.smoke.install import installed

    home, host = project.home, project.host
    log = home.logs / f"{purpose}-{release.id}.log"
    log.unlink(missing_ok=True)
    with (
        home.in_use(),
        index.connect(home, project.vault.upstream) as client,
        installed(host, client, release, log) as environment,
        home.scratch(purpose) as root,
    ):
        yield environments.activate(host, Sandbox(host.engine, root, log), environment)
