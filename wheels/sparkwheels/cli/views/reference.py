"""Write the reference of tasks and variables: python -m sparkwheels.cli.views.reference"""

from collections.abc import Iterator

from invoke.parser.argument import Argument
from invoke.parser.context import ParserContext

from sparkwheels.cli import namespace
from sparkwheels.cli.command import COMMON_HELP
from sparkwheels.cli.help import spelling

INTRODUCTION = """\
# Tasks and variables

Run a task as `./run invoke TASK` in a checkout, or as `sparkwheels TASK` once it is installed.
The exit status is 0 when done, 1 when the work or a check failed, and 2 for bad input.
`sparkwheels help` lists the tasks by subject. To complete tasks, flags, profiles, recipes and
servers with Tab, put `source <(sparkwheels --print-completion-script bash)` in `~/.bashrc`; `zsh`
and `fish` work too. A checkout has that command in `.venv/bin`, which must be on `PATH`.
`python -m sparkwheels.cli.views.reference` writes this page from the code.
"""
VARIABLES = {
    "SPARKWHEELS_HOME": "Where all state is kept (default: `~/.local/share/sparkwheels`).",
    "SPARKWHEELS_PROFILE": "The profile, when a command has no `--profile`.",
    "SPARKWHEELS_INDEX_URL": "Another host's index, to use in place of this host's.",
    "SPARKWHEELS_INDEX_TOKEN": "That index's token; or the token for this host's to take.",
    "SPARKWHEELS_SIGNING_KEY": "The private key that signs exports, in place of the home's own.",
    "SPARKWHEELS_SSH": "The `ssh` command, as in `ssh -F my-config`.",
    "SPARKWHEELS_LAUNCHER": "How hints spell `sparkwheels`. `./run` sets it.",
    "PYTHON": "The Python with which `./run` makes its environment (default: `python3`).",
    "UV_DEFAULT_INDEX, PIP_INDEX_URL": "Where public packages come from, as for uv and pip.",
    "UV_HTTP_TIMEOUT, PIP_DEFAULT_TIMEOUT": "Seconds to wait for a silent download (default: 60).",
    "REQUESTS_CA_BUNDLE, SSL_CERT_FILE": "The certificates to trust.",
    "HF_HOME, HF_HUB_CACHE, HF_TOKEN": "Where models are kept, and the token for gated ones.",
    "FLASHINFER_CUBINS_REPOSITORY": "A mirror of NVIDIA's cubin server.",
}


def reference() -> str:
    lines = [INTRODUCTION, "## Common flags", ""]
    lines += [f"- `--{flag}`: {text}" for flag, text in COMMON_HELP.items()]
    lines += ["", "Every task takes `--json` and `--debug`.", "", "## Variables", ""]
    lines += ["| variable | meaning |", "|---|---|"]
    lines += [f"| `{names.replace(', ', '`, `')}` | {text} |" for names, text in VARIABLES.items()]
    lines += ["", "## Tasks", ""]
    first_with_flags: dict[tuple[str, ...], str] = {}
    for context in sorted(namespace.to_contexts(), key=lambda context: str(context.name)):
        name, flags = str(context.name), tuple(_own_flags(context))
        positional = "".join(f" {str(arg.name).upper()}" for arg in context.positional_args)
        lines += [f"### `{name}{positional}`", "", _description(context), ""]
        twin = first_with_flags.setdefault(flags, name)
        is_long_repeat = twin != name and len(flags) > 2
        lines += [f"It takes the other flags of `{twin}`.", ""] if is_long_repeat else flags
    return "\n".join(lines)


def _description(context: ParserContext) -> str:
    """Say what a task does, and list the common flags that it takes."""
    text = str(namespace[str(context.name)].__doc__).strip()
    names = (str(arg.name) for arg in context.args.values() if _is_common(arg))
    common = ", ".join(f"`--{name}`" for name in names if name not in ("json", "debug"))
    return f"{text} Common flags: {common}." if common else text


def _own_flags(context: ParserContext) -> Iterator[str]:
    if own := [arg for arg in context.args.values() if not _is_common(arg)]:
        yield from (f"- `{spelling(arg)}`: {arg.help}" for arg in own)
        yield ""


def _is_common(argument: Argument) -> bool:
    return argument.help == COMMON_HELP.get(str(argument.name))


if __name__ == "__main__":
    print(reference(), end="")
