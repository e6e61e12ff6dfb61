"""The manual agrees with the code, and with itself."""

import re
import shlex

import pytest

from sparkwheels.cli import namespace
from sparkwheels.cli.views import reference as tasks
from sparkwheels.profile import reference as settings
from support import CHECKOUT, sparkwheels

TOP_PAGES = [CHECKOUT / f"{name}.md" for name in ("README", "CHANGELOG", "CONTRIBUTING")]
PAGES = [*TOP_PAGES, *sorted(CHECKOUT.glob("docs/**/*.md"))]
INTERNAL_VARIABLES = {f"SPARKWHEELS_{name}" for name in ("GATE", "CALL", "API_KEYS", "LOG_WIDTH")}
FILE_ENDINGS = ("toml", "lock", "py", "files", "md", "html", "json")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    """Return each link to a file of ours, as that file and the anchor in it."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(("name", "generator"), [("settings", settings), ("tasks", tasks)])
def test_a_generated_page_is_current(name, generator):
    assert (CHECKOUT / f"docs/reference/{name}.md").read_text() == generator.reference()


def test_every_variable_of_ours_is_listed():
    sources = [*CHECKOUT.glob("wheels/**/*.py"), *CHECKOUT.glob("server/**/*.py")]
    used = {name for path in sources for name in re.findall(r"SPARKWHEELS_\w+", path.read_text())}
    assert used - INTERNAL_VARIABLES <= tasks.VARIABLES.keys()


def test_the_changelog_starts_with_the_version_that_the_command_prints():
    newest = re.search(r"^## (\S+)", (CHECKOUT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert sparkwheels("--version").stdout.split()[-1] == newest


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path)


def test_the_readme_links_to_every_page():
    assert {path for path, _ in links(PAGES[0])} >= set(PAGES[1:])


@each_page
def test_commands_name_real_tasks_and_flags(page):
    contexts = {context.name: context for context in namespace.to_contexts()}
    commands = re.findall(
        r"(?:sparkwheels |invoke |`)(\w+\.\w+\b(?!\.)[^`#|>&\n]*)", page.read_text()
    )
    families = {name.partition(".")[0] for name in contexts if "." in name}
    for command in commands:
        task, *words = shlex.split(command.partition(" -- ")[0].rstrip("\\"))
        family, _, action = task.partition(".")
        if family in families and action.islower() and action not in FILE_ENDINGS:
            context = contexts[task]
            known = {*context.flag_names(), "--help"}
            assert {word for word in words if word.startswith("--")} <= known, command
