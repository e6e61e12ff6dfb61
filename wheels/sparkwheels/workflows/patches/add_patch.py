"""Turn a published change into a patch: merge it into the pinned source, and store the result."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from sparkwheels.patches import origin
from sparkwheels.patches.placement import MissingFiles, PathPlacement, place
from sparkwheels.patches.worktree import PatchWorktree
from sparkwheels.recipes.release import COMPILED, NEVER_SHIPPED
from sparkwheels.sources import redact_url
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput
from sparkwheels.util.numbers import whole_number
from sparkwheels.util.paths import escapes
from sparkwheels.workflows.patches import edit_patch
from sparkwheels.workflows.patches.flags import AddFlags
from sparkwheels.workflows.pins import move_pin
from sparkwheels.workflows.pins.edit_profile import require_own_file
from sparkwheels.workflows.project import Project


def begin(project: Project, given: str, flags: AddFlags) -> edit_patch.PatchEdit:
    """Open a new patch for editing, with the change merged in as far as it goes."""
    strip = whole_number("--strip", flags.strip or "0")
    placement = PathPlacement(strip, flags.directory) if flags.strip or flags.directory else None
    require_own_file(project)
    address = origin.locate(given := given.strip())
    repository = (address and address.repository) or flags.repository
    component = move_pin.choose(project, flags.component or _component_of(project, repository))
    recipe = project.profile.components[component]
    excluded = [glob.removeprefix("./").rstrip("/") for glob in flags.exclude]
    globs = [*excluded, *(f"{folder}/*" for folder in excluded)]

    def wanted(path: str) -> bool:
        unwanted = any(fnmatchcase(path, glob) for glob in globs)
        return recipe.includes(path) and not (
            unwanted or (flags.code_only and NEVER_SHIPPED.search(path))
        )

    if address is None:
        change = origin.read_file(project.vault, given)
    elif placement:
        raise BadInput("--strip and --directory are for patch files", "Leave them out.")
    elif url := repository or recipe.git:
        url = str(Path(url).resolve()) if Path(url).is_dir() else url
        change = origin.read_commits(project.vault, address._replace(repository=url), wanted)
    else:
        hint = "Give the page's whole URL, or add --repository."
        raise BadInput(f"{given} is not a file, and {component} does not come from git", hint)
    if flags.reverse:
        change = change.reversed()

    def require_effect(paths: Sequence[str]) -> None:
        if not paths:
            raise BadInput(f"{redact_url(given)} changes no file but those that are left out")
        edit_patch.refuse_ineffective(project, component, paths)

    def make_change(worktree: PatchWorktree) -> None:
        if not change.patch:
            worktree.merge(change.sides, change.pack)
            return
        try:
            patch = place(change.patch, worktree.tree, wanted, placement)
        except MissingFiles as missing:
            # For C++ files, which no wheel has, it is clearer to say that nothing is compiled.
            native = [path for path in missing.paths if COMPILED.search(path)]
            edit_patch.refuse_ineffective(project, component, native)
            raise
        if patch.paths != change.paths:
            console.say(f"Taking its paths to mean {', '.join(patch.paths)}")
        require_effect([path for path in patch.paths if wanted(path)])
        worktree.apply(patch, wanted)

    if not change.patch:
        require_effect(change.paths)
    paths = [path for path in change.paths if not escapes(path)]
    opened = edit_patch.new(project, component, flags.name or change.title)
    opened.open_new(component, _header(change, flags), make_change, paths)
    return opened


def _header(change: origin.Change, flags: AddFlags) -> str:
    """Return the patch's header. Flags win over the file's own header, and that over defaults."""
    defaults = {"Why": change.title, "Upstream": change.link, "Drop when": "it is upstream."}
    given = {"Why": flags.why, "Drop when": flags.drop_when}
    own_header = f"\n{change.header}".lower()
    values = {
        key: given.get(key) or ("" if f"\n{key.lower()}:" in own_header else default)
        for key, default in defaults.items()
    }
    lines = [f"{key}: {' '.join(value.split())}" for key, value in values.items() if value]
    return "\n".join([*lines, change.header])


def _component_of(project: Project, repository: str) -> str:
    """Return the one component that is named like this repository, or ""."""

    def last_word(url: str) -> str:
        return url.rstrip("/").removesuffix(".git").rpartition("/")[2].lower()

    names = [
        name
        for name, recipe in project.profile.components.items()
        if repository and last_word(repository) in (name, last_word(recipe.git))
    ]
    return names[0] if len(names) == 1 else ""
