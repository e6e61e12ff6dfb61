import os
from itertools import takewhile
from pathlib import Path

from sparkwheels.cli.command import Outcome, command
from sparkwheels.cli.flags import find_workspace
from sparkwheels.util import console, files


@command("init", directory="Where to put it (default: here).")
def init(directory: str = ".") -> Outcome:
    """Start a workspace of your own, with copies of the shipped profiles and patches."""
    from sparkwheels.profile.workspace import initialise

    written, kept = initialise(Path(directory))
    text = f"Wrote {len(written)} files under pins/ and patches/ in {Path(directory).resolve()}."
    if kept:
        text += f" Left {len(kept)} that were already there."
    return Outcome({"written": written, "kept": kept}, [text])


@command("profiles.list")
def list_profiles() -> Outcome:
    """List the profiles, and mark the one that commands use."""
    from sparkwheels.profile.defaults import default_profile

    default = default_profile().lower()
    found = dict(sorted(find_workspace().profiles().items()))
    purposes = {name: _opening_comment(path) for name, path in found.items()}
    first_sentences = {name: text.partition(". ")[0].rstrip(".") for name, text in purposes.items()}
    rows = [("*" if name == default else "", name, first_sentences[name]) for name in found]
    listed = [{"name": name, "file": found[name], "about": purposes[name]} for name in found]
    table = console.table(("", "profile", "about"), rows)
    return Outcome({"default": default, "profiles": listed}, [table])


@command("profiles.use", name="A profile that profiles.list shows.")
def use(name: str) -> Outcome:
    """Store the profile for every command in this directory that has no --profile."""
    from sparkwheels.profile.defaults import DEFAULTS_FILE, PROFILE_VARIABLE, store_profile
    from sparkwheels.workflows.project import Project

    chosen = Project.open(name).name
    store_profile(chosen)
    if os.environ.get(PROFILE_VARIABLE, "").strip().lower() not in ("", chosen):
        console.warn(f"{PROFILE_VARIABLE} is set, and wins until you unset it")
    data = {"profile": chosen, "file": DEFAULTS_FILE.resolve()}
    return Outcome(data, [f"Commands here now use profile {chosen}; see {DEFAULTS_FILE}."])


def _opening_comment(profile: Path) -> str:
    comments = takewhile(lambda line: line.startswith("#"), files.read_text(profile).splitlines())
    return " ".join(line.lstrip("# ") for line in comments)
