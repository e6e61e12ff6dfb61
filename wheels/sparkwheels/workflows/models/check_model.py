"""Check models against a release. Answers are kept, so the same question is quick the next time."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path

from sparkwheels import engines
from sparkwheels.core.platforms import Arch
from sparkwheels.core.release import Release
from sparkwheels.engines import Sandbox
from sparkwheels.engines.container import ContainerEngine
from sparkwheels.image import layer_plans
from sparkwheels.lock import environments
from sparkwheels.serving.check import Question, Verdict, model_files, run
from sparkwheels.serving.check.dry_run.answer import STAGES, Answer
from sparkwheels.serving.check.verdict import judge
from sparkwheels.serving.model_recipes.resolve import ModelSpec
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput
from sparkwheels.util.frozen import fingerprint
from sparkwheels.workflows.models import server_image
from sparkwheels.workflows.project import Project


def check_model(project: Project, question: Question, release: Release, image: str = "") -> Verdict:
    """Say whether a release will start this model. `image` is the release's, with any mods."""
    if question.sources[0].quantisation:
        reason = "a GGUF model has its settings in the file of its weights"
        return judge(question, Answer(failures={"flags": reason}))
    return check_models(project, [question], release, image if question.needs_image else "")[0]


def image_to_ask(project: Project, spec: ModelSpec, release: Release) -> str:
    """Return the server's image if the check needs it and it can be made, or else nothing."""
    is_possible = project.engine.name != "host" and all(mod.folder for mod in spec.mods)
    if not (Question.of(spec).needs_image and is_possible):
        return ""
    image = server_image.release_image(project, release)
    return server_image.with_mods(project.home, spec, image, project.engine_choice, cpu=project.cpu)


def check_models(
    project: Project, questions: Sequence[Question], release: Release, image: str = ""
) -> list[Verdict]:
    """Answer several questions. Those without a kept answer share one sandbox."""
    if not any(wheel.name == "vllm" for wheel in release.wheels):
        raise BadInput(f"profile {release.profile} has no vLLM", "Name another with --profile.")
    folders = locate_models(project, questions)
    paths = []
    for question in questions:
        contents = [model_files.identity(folders[each.name]) for each in question.outside_image]
        command = [question.model, question.flags, question.variables]
        key = fingerprint([run.version(), release.id, image, command, contents])
        paths.append(project.home.cache / "checks" / f"{key[:24]}.json")
    pairs = list(zip(paths, questions, strict=True))
    answers = {path: run.parse_answer(path.read_bytes()) for path in paths if path.exists()}
    log = ""
    if new := {path: question for path, question in pairs if path not in answers}:
        archs = [Arch.parse(arch) for arch in release.arch]
        purpose = f"check-{next(iter(new)).stem[:8]}"  # Checks side by side keep their own logs.
        with release_sandbox(project, release, purpose, image) as sandbox:
            asked, log = run.ask(sandbox, archs, list(new.values()), folders), str(sandbox.log)
        answers.update(zip(new, asked, strict=True))
        for path in new:
            if _is_final(answers[path]):
                files.write_text(path, json.dumps(asdict(answers[path])))
    return [judge(each, answers[path], in_image=bool(image), log=log) for path, each in pairs]


def _is_final(answer: Answer) -> bool:
    """Say whether to keep an answer. A failure may be temporary, such as a lack of memory."""
    return not answer.failures and (bool(answer.problems) or set(answer.answered) == set(STAGES))


def locate_models(project: Project, questions: Iterable[Question]) -> dict[str, Path]:
    """Return the folder of small files for each source that the questions name."""
    return {
        source.name: model_files.locate(project.home, source, offline=project.offline)
        for question in questions
        for source in question.outside_image
    }


@contextmanager
def release_sandbox(
    project: Project, release: Release, purpose: str, image: str = ""
) -> Iterator[Sandbox]:
    """Yield an offline sandbox that has the release: `image`, or the smoke tests' environment."""
    from sparkwheels.publish.smoke import install

    home, host = project.home, project.host
    log = home.logs / f"{purpose}-{release.id}.log"
    log.unlink(missing_ok=True)
    with home.in_use(), home.scratch(purpose) as root:
        if image:
            program = engines.container_program(project.engine_choice)
            engine = ContainerEngine(program, project.cpu, lambda: image)
            engine.toolchain = project.engine.toolchain
            env = {"CUDA_HOME": layer_plans.cuda_home(project.profile, release)}
            yield Sandbox(engine, root, log, env)
        else:
            with install.shared(host, release, log) as environment:
                yield environments.activate(host, Sandbox(host.engine, root, log), environment)
