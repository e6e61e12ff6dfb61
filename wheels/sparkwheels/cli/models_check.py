"""The tasks that say which kernels a model needs, before it runs and after."""

from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path

from sparkwheels.cli.cluster import host_list
from sparkwheels.cli.command import DEFAULT_PROFILE, Outcome, command
from sparkwheels.cli.flags import ReleaseFlags, find_workspace
from sparkwheels.cli.models import MODEL_HELP
from sparkwheels.serving.running.flags import SET_HELP
from sparkwheels.util import console
from sparkwheels.util.numbers import whole_number
from sparkwheels.util.process import quote


@command(
    "models.check",
    model=MODEL_HELP,
    nodes="How many Sparks it gets (default: one, or as many as its recipe needs).",
    set=SET_HELP,
    skip_mod="Leave out one of the recipe's mods. Can be repeated.",
    trust="Let a recipe from a URL run code, such as its mods, in a container.",
    profile="The profile whose release to ask (default: the one that the recipe needs).",
)
def check(
    model: str,
    nodes: str = "",
    set: tuple[str, ...] = (),
    profile: str = "",
    release: str = "",
    engine: str = "auto",
    offline: bool = False,
    platform: str = "",
    skip_mod: tuple[str, ...] = (),
    trust: bool = False,
    remainder: tuple[str, ...] = (),
) -> Outcome:
    """Say whether a model will start, and what it would compile. Words after `--` go to vLLM."""
    from sparkwheels import index
    from sparkwheels.cli.views import model_check
    from sparkwheels.profile.defaults import default_profile
    from sparkwheels.serving.check import Question
    from sparkwheels.serving.model_recipes.resolve import resolve_model
    from sparkwheels.workflows.models.check_model import check_model, image_to_ask
    from sparkwheels.workflows.project import Project

    count = whole_number("--nodes", nodes, 1, 64) if nodes else None
    spec = resolve_model(
        find_workspace(),
        model,
        settings=set,
        flags=remainder,
        skip_mods=skip_mod,
        trust=trust,
        nodes=count,
        profile=profile,
    )
    for note in spec.notes:
        console.warn(note)
    project = Project.open(spec.profile or default_profile(), engine, platform, offline)
    chosen = index.find_release(project.home, project.name, project.cpu, release)
    verdict = check_model(project, Question.of(spec), chosen, image_to_ask(project, spec, chosen))
    # A profile's entry cannot hold --set or --nodes, but it can hold the flags that they gave.
    name, flags = (spec.model, spec.flags) if set or nodes else (model, remainder)
    entry = f"{name} {quote(flags)}".strip()
    data = {"model": spec.model, "release": chosen.id} | model_check.as_data(verdict, entry)
    return Outcome(data, model_check.as_text(verdict, entry, project.name), ok=verdict.ok)


@command(
    "models.learn",
    hosts="Read these hosts, like a,b, or all (default: this machine, unless --log is given).",
    log="A server's output, or its FLASHINFER_JIT_BUILD_LOG. Can be repeated.",
    dry_run="Only say what would be added.",
)
def learn(
    profile: str = DEFAULT_PROFILE,
    hosts: str = "",
    log: tuple[str, ...] = (),
    release: str = "",
    engine: str = "auto",
    dry_run: bool = False,
) -> Outcome:
    """Add the kernels that servers had to compile to the profile, for its next build."""
    from sparkwheels import index
    from sparkwheels.workflows.models import learn
    from sparkwheels.workflows.project import Project

    project = Project.open(profile, engine)
    modules = {name for path in log for name in learn.modules_in_file(Path(path))}
    if hosts or not log:
        chosen = index.find_release(project.home, project.name, project.cpu, release)
        modules |= learn.modules_on_hosts(project, host_list(hosts).hosts, chosen.id)
    added = learn.learn(project, modules, dry_run)
    data = {"compiled": sorted(modules), "added": added, "dry_run": dry_run}
    if not added:
        reason = "the profile names all that was compiled" if modules else "nothing was compiled"
        return Outcome(data, [f"There is nothing to add: {reason}."])
    heading = f"{'Would add' if dry_run else 'Added'} to {project.file}:"
    next_step = f"Build them with `sparkwheels wheels.all --profile {project.name}`."
    return Outcome(data, ["\n  ".join([heading, *added]), *([] if dry_run else [next_step])])


@command(
    "models.kernels",
    match="Only names that match this glob, or are in this set, like xqa_* or @serving.",
    cached="Only those that the release holds.",
)
def kernels(flags: ReleaseFlags, match: str = "*", cached: bool = False) -> Outcome:
    """List FlashInfer's modules by name, and say which a release holds."""
    from sparkwheels.workflows.models.list_kernels import list_kernels

    project, chosen = flags.open_release()
    modules = [
        module
        for module in list_kernels(project, chosen)
        if (fnmatchcase(module.name, match) or match.lower() in module.sets)
        and (module.cached or not cached)
    ]
    rows = [("yes" if m.cached else "no", " ".join(m.sets), m.name) for m in modules]
    table = console.table(("cached", "sets", "module"), rows)
    data = {"release": chosen.id, "modules": [asdict(module) for module in modules]}
    return Outcome(data, [table if modules else f"No module matches {match}."])
