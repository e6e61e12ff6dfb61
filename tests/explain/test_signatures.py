"""Each known failure is found however it was pasted, and nothing is found in a healthy log."""

import re

import pytest

from explain.logs import AFTERMATH, BUILDING, ENDINGS, FAILURES, SERVING, STARTING, finding
from explain.test_context import CASES
from explain.test_real_tools import RESOLVER_CASES
from explain.test_recorded import RECORDED
from sparkwheels.explain.signatures import signatures


def frame(function, file="a.py"):
    return f'  File "{file}", line 1, in {function}\n    pass\n'


def each_line(template):
    return lambda log: "".join(f"{template.format(line)}\n" for line in log.splitlines())


PASTINGS = {
    "plain": str,
    "buildkit": each_line("#14 312.7 {}"),
    "buildkit's summary": each_line("312.7 {}"),
    "ray": each_line("\x1b[36m(RayWorkerWrapper pid=9, ip=10.0.0.2)\x1b[0m {}"),
    "colours without their escape": each_line("[1;36m(Worker_TP0 pid=9)[0;0m [rank0]: {}"),
    "spelled-out colours": each_line("^[[31m{}^[[0m"),
    "compose with timestamps": each_line("vllm-1  | 2026-12-25T08:00:00.123Z {}"),
    "journald": each_line("Dec 25 08:00:00 spark2 serve.sh[42]: {}"),
    "journald's iso times": each_line("2026-12-25T08:00:00+01:00 spark2 kernel: {}"),
    "dmesg": each_line("[  912.100000] {}"),
    "dmesg -T": each_line("[Fri Dec 25 08:00:00 2026] {}"),
    "a launcher's tags": each_line("[vLLM] (EngineCore) {}"),
    "pip": each_line("      {}"),
    "typographic quotes": lambda log: re.sub(r"'(.*?)'", "\u2018\\1\u2019", log).replace(
        '"', "\u201d"
    ),
    "crlf and a bom": lambda log: "\ufeff" + log.replace("\n", "\r\n"),
    "utf-16": lambda log: log.encode("utf-16"),
    "stray bytes": lambda log: b"\xff\x00\xc3" + log.encode(),
}
pasted = pytest.mark.parametrize("paste", PASTINGS.values(), ids=PASTINGS)


def test_every_signature_has_an_example():
    shown = {*FAILURES, *ENDINGS, *RECORDED.values(), *(case[-1] for case in RESOLVER_CASES)}
    shown |= {name for name, _, _ in CASES}
    assert {each.name for each in signatures()} == shown - {"python-exception", None}


@pasted
def test_each_failure_is_found_among_healthy_lines(paste):
    before = BUILDING + STARTING
    for name, lines in FAILURES.items():
        for line in lines:
            found = finding(paste(f"{before}{line}\n{AFTERMATH}"))
            assert found, line
            assert (found.signature, found.line) == (name, before.count("\n") + 1), line
            assert line[-6:] in found.evidence


@pasted
@pytest.mark.parametrize("log", [SERVING, BUILDING, "", "\n"], ids=["serve", "build", "0", "1"])
def test_a_healthy_log_has_no_finding(paste, log):
    assert finding(paste(log)) is None


@pasted
@pytest.mark.parametrize("name", ENDINGS)
def test_a_stall_is_found_only_at_the_end(paste, name):
    stalled = f"{STARTING}{ENDINGS[name]}\n"
    assert finding(paste(stalled)).signature == name
    assert finding(paste(f"{stalled}\n^C\nme@spark:~$ \n```")).signature == name
    assert finding(paste(f"{stalled}Loading safetensors checkpoint shards: 10%\n")) is None


def test_evidence_keeps_brackets_and_cannot_drive_a_terminal():
    found = finding("a.c:1:2: error: a[m + 1] and b[K] \x1b]0;title\x07")
    assert found.evidence == "a.c:1:2: error: a[m + 1] and b[K] ]0;title"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("ModuleNotFoundError: No module named 'ray'", "The Python package ray is not installed"),
        ("ImportError: cannot import name 'A' from 'demo.b' (/x.py)", "The installed demo lacks"),
        ("AttributeError: module 'demo.b' has no attribute 'c'", "The installed demo lacks"),
        ("AttributeError: 'Demo' object has no attribute 'c'", "No known cause matches;"),
        (f"{frame('load_weights')}{frame('copy')}AssertionError", "read the weights"),
        (f"{frame('capture_model')}{frame('build')}AssertionError", "its CUDA graphs"),
        ("TypeError: A.f() got an unexpected keyword argument 'b'", "A.f() does not take"),
        (f"{frame('__setstate__', 'multiprocessing/synchronize.py')}OSError", "semaphore"),
        ("TypeError: f() missing 1 required positional argument: 'b'", "f() does not take"),
        ("AttributeError: 'DemoConfig' object has no attribute 'c'", "DemoConfig has no `c`"),
        (f"{frame('load_weights')}{frame('f', '/x/instanttensor/a.py')}OSError", "--load-format"),
        (f"{frame('unify_kv_cache_spec_page_size')}AssertionError", "one page size"),
        (f"{frame('timeout_ms', 'shm_broadcast.py')}TimeoutError", "waited for another"),
        (f"{frame('recv', 'shm_broadcast.py')}{frame('loads')}OSError", "No known cause matches;"),
        (f"{frame('load_weights')}KeyError: 1\n{frame('f')}OSError", "No known cause matches;"),
    ],
)
def test_what_is_said_of_an_unknown_exception(line, cause):
    assert cause in finding(line).cause


@pytest.mark.parametrize(
    "line",
    [
        "RuntimeError: Demo requires SM90 or higher",
        "RuntimeError: Demo requires SM90+",
        "RuntimeError: Demo requires SM100 or SM120",
    ],
)
def test_a_requirement_that_a_gb10_may_meet_is_not_blamed_on_the_gpu(line):
    assert finding(line).signature == "python-exception"


def test_a_file_that_git_misses_is_not_a_missing_header():
    assert finding("error: a/b.h: No such file or directory") is None


def test_a_placement_that_fails_comes_before_the_count_of_gpus():
    log = "\n".join((*FAILURES["ray-too-few-gpus"], *FAILURES["ray-placement"]))
    assert finding(log).signature == "ray-placement"
