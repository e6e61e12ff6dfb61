"""The command line: what it accepts, what it suggests, and what reaches the terminal."""

import io
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
from rich.console import Console

from sparkwheels import cli
from sparkwheels.cli import command, help
from sparkwheels.cli.views import plan
from sparkwheels.util import console, urls
from sparkwheels.util.errors import Failure
from support import CHECKOUT


@pytest.fixture
def run(monkeypatch, capfd):
    """Run the program in this process, and return its exit status and all of its output."""

    def run(line):
        monkeypatch.setattr(sys, "argv", ["sparkwheels", *line.split()])
        monkeypatch.setattr(command.signal, "signal", lambda *_: None)
        with pytest.raises(SystemExit) as ended:
            cli.main()
            sys.exit(0)
        return ended.value.code, "".join(capfd.readouterr())

    monkeypatch.setenv("COLUMNS", "80")
    return run


@pytest.fixture
def terminal(monkeypatch):
    """Return what an 80-column terminal is sent, without our own colours."""
    screen = Console(
        file=io.StringIO(), force_terminal=True, color_system=None, width=80, markup=False
    )
    monkeypatch.setattr(console, "_console", lambda stderr: screen)
    return screen.file.getvalue


@pytest.fixture
def old_log(home):
    home.logs.mkdir()
    (log := home.logs / "old.log").touch()
    os.utime(log, (0, 0))
    return log


@pytest.mark.parametrize(
    "line",
    [
        "wheels.prune --dry",
        "--dry wheels.prune",
        "wheels.prune -Re",
        "wheels.prune wheels.disk --dry",
        "wheels.prune --version",
        "wheels.prune -T 5",
        "wheels.prune --prompt-for-sudo-password",
        "wheels.prune -- --dry-run",
        "wheels.prune wheels.all --detach image.build",
    ],
)
def test_a_word_that_would_be_ignored_is_refused_before_anything_is_done(run, old_log, line):
    status, output = run(line)
    assert status == 2, output
    assert old_log.exists()


def test_invoke_itself_is_refused_dry_too(old_log):
    argv = [Path(sys.executable).with_name("invoke"), "wheels.prune", "--dry"]
    done = subprocess.run(argv, cwd=CHECKOUT, capture_output=True, text=True)
    assert (done.returncode, old_log.exists()) == (2, True)
    assert "--dry-run" in done.stderr


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("serve", "mean 'models.serve'"),
        ("models serve", "mean 'models.serve'?"),
        ("wheel.all", "mean 'wheels.all'?"),
        ("help zebra", "help` lists the tasks"),
        ("wheels.prune --dryrun", "mean '--dry-run'?"),
        ("wheels.prune --keep", "--keep needs a value"),
        ("sources.export --dry", "has no flag --dry"),
        ("models.stop", "models.stop needs a NAME"),
    ],
)
def test_a_mistake_gets_the_right_suggestion(run, line, expected):
    status, output = run(line)
    assert status == 2
    assert expected in output


def test_help_opens_with_what_to_type_and_names_every_task(run):
    _, overview = run("help")
    assert overview == run("--help")[1] == run("")[1]
    assert "wheels.all --profile quick" in "".join(overview.splitlines()[:6])
    assert set(cli.namespace.task_names) <= set(overview.split())
    assert "sudo" not in overview
    assert run("models")[1] == run("help models")[1] != overview
    assert "--hosts" in run("help models.serve")[1]


def test_all_help_fits_80_columns(run):
    pages = [run("help")[1]]
    pages += [help.subject_help(cli.namespace, subject) for subject in help.SUBJECTS]
    pages += [help.task_help(cli.namespace, task) for task in cli.namespace.task_names]
    assert max(len(line) for page in pages for line in page.splitlines()) <= 80


def test_completion_offers_profiles_recipes_and_servers(run, home):
    def offered(words):
        return run(f"--complete -- sparkwheels {words}")[1].split()

    (home.root / "servers").mkdir()
    (home.root / "servers/mine.json").touch()
    assert "quick" in offered("wheels.all --profile")
    assert "quick" in offered("wheels.all --profile qu")
    assert "first-try" in offered("models.serve")
    assert offered("models.stop") == ["mine"]
    assert "--hosts" in offered("models.serve first-try --")
    assert "wheels.all" in offered("")


@pytest.mark.parametrize("words", [["--list"], ["profiles.list"], ["profiles.list", "--json"]])
def test_a_closed_pipe_gives_no_traceback(words):
    reading, writing = os.pipe()
    os.close(reading)
    argv = [sys.executable, "-m", "sparkwheels", *words]
    done = subprocess.run(argv, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.stderr == b""


def test_no_escape_sequence_reaches_the_terminal(terminal):
    hostile = "a\x1b]0;title\x07\x1b[2J\x9b31m\rb \x1b[31mred\x1b[0m"
    console.say(hostile)
    console.show(hostile)
    console.show(console.table(["name"], [[hostile]]))
    assert not set("\x1b\x07\x9b\r") & set(terminal())
    assert terminal().count(" red") == 3


def test_prose_is_wrapped_and_commands_are_not(terminal):
    install = "pip install --upgrade " + "--no-deps " * 10
    console.show(f"{'word ' * 14}run `sparkwheels wheels.all --profile quick` again\n{install}")
    first, second, third = terminal().splitlines()
    assert len(first) <= 80
    assert second == "`sparkwheels wheels.all --profile quick` again"
    assert third.strip() == install.strip()


def test_a_command_of_several_lines_is_not_wrapped():
    command = f"RUN apt-get update \\\n    && apt-get install {'package ' * 12}"
    assert console.wrap(command, 80) == command
    venv = f"python3.12 -m venv here  # {'word ' * 20}"
    assert console.wrap(venv, 80) == venv
    assert console.wrap(f"# {'word ' * 20}", 80).splitlines()[1].startswith("# word")
    assert "\n" in console.wrap(f"docker has {'word ' * 20}", 80)


def test_a_long_name_is_folded_and_a_long_path_is_not():
    name, path = "xqa_" * 40, "/folder" * 20
    assert console.wrap(f"  {name}", 80).split() == [name[:78], name[78:156], name[156:]]
    assert console.wrap(f"see {path}", 80).split() == ["see", path]


def test_each_url_of_a_list_loses_its_password():
    assert urls.hide_passwords("http://a,http://ada:pw@b/x") == "http://a,http://b/x"


@pytest.mark.parametrize("columns", [2, 5])
def test_a_table_fits_without_splitting_words(terminal, columns):
    name = "flashinfer_jit_cache-0.7.6+cu130"
    row = [*[name] * (columns - 1), "some words " * 20]
    console.show(console.table([f"c{number}" for number in range(columns)], [row]))
    assert max(map(len, terminal().splitlines())) <= 80
    assert terminal().count(name) == columns - 1


def test_a_long_word_in_the_last_column_moves_only_its_own_cell(terminal):
    path = "/folder" * 10
    rows = [("engine", "warning", f"no access to {path}"), ("disk", "ok", "40 GB free")]
    console.show(console.table(["check", "status", ""], rows))
    assert terminal().splitlines() == [
        "check   status",
        "engine  warning",
        "  no access to",
        f"  {path}",
        "disk    ok       40 GB free",
    ]


def test_no_table_is_wider_than_the_terminal_or_loses_text(terminal):
    choose = random.Random(0)
    for _ in range(200):
        columns = ["h"] * choose.randint(1, 6)
        lengths = [1, 3, 8, 8, 20, 45, 200]
        row = [
            " ".join("x" * choose.choice(lengths) for _ in range(choose.randint(0, 4)))
            for _ in columns
        ]
        text = console.table(columns, [row]).plain
        assert max(map(len, text.split("\n"))) <= 80
        assert text.count("x") == "".join(row).count("x")


@pytest.mark.parametrize(
    ("why", "summary"),
    [
        (["never built here"], "never built here"),
        (["patches: none -> warm.patch"], "patches: none -> warm.patch"),
        ([f"modules: [] -> {['xqa'] * 99}", 'ptx: "a" -> "b"'], "ptx: a -> b; changed: modules"),
        (["needs demo: 0123456789ab -> ba9876543210"], "changed: demo"),
        (["recipe: a, revision 1 -> b, revision 1", "torch: none -> 2"], "recipe: a -> b"),
    ],
)
def test_a_plan_says_in_a_few_words_what_changed(why, summary):
    assert plan.in_few_words(why) == summary


def test_a_password_reaches_neither_an_error_nor_its_json(run, monkeypatch):
    def fail(_):
        raise Failure("https://ada:s3cr@t@hub.example/api did not answer")

    monkeypatch.setattr("sparkwheels.workflows.housekeeping.disk.disk_use", fail)
    _, output = run("wheels.disk --json")
    assert output.count("https://hub.example/api did not answer") == 2
    assert json.loads(output[: output.index("}") + 1])["hint"] is None


@pytest.mark.parametrize(
    ("name", "value", "is_hidden"),
    [
        ("HTTPS_PROXY", "http://ada:s3cret@proxy:3128", True),
        ("http_proxy", "ada:s3cret@proxy:3128", True),
        ("HF_ENDPOINT", "https://token@hub.example", True),
        ("HTTPS_PROXY", "http://proxy:3128", False),
        ("DOCKER_HOST", "ssh://ada:x@elsewhere", False),  # It would steer the engine's client.
    ],
)
def test_which_variables_stay_off_a_command_line(name, value, is_hidden):
    assert bool(urls.with_passwords({name: value})) == is_hidden


@pytest.mark.parametrize("name", ["HF_TOKEN", "ngc_key", "DB_PASSWD", "AWS_ACCESS_KEY_ID"])
def test_a_variable_is_known_for_a_secret_by_its_name(name):
    assert urls.is_secret(name, "x")
    assert not urls.is_secret("TIKTOKEN_ENCODINGS_BASE", "x")
