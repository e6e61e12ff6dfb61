"""Compiler launcher: start a compile only when a core and its share of memory are free.

Ninja is told to start more jobs than there are cores, and each waits here. A small file can then
start ahead of a large one that does not fit yet. The ledger is a directory with one locked file for
each job, so it works across containers, and a killed job frees its share.
"""

import fcntl
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from typing import NamedTuple

DEFAULT_MEMORY = 2 << 30
DEFAULT_SECONDS = 30.0
HEADROOM = 1.15
POLL_SECONDS = 0.25
RECHECK_SECONDS = 3  # A killed job frees its share without changing the ledger.
KILL_SIGNS = (b"Killed", b"due to signal 9", b"out of memory", b"std::bad_alloc")


class Ticket(NamedTuple):
    name: str  # BUILD-RANDOM, where BUILD is the same for all compiles of one wheel.
    memory: int
    seconds: float
    running: bool

    @property
    def build(self) -> str:
        return self.name.rpartition("-")[0]


def admitted(tickets: list[Ticket], jobs: int, budget: int) -> list[Ticket]:
    """Return the waiting tickets that may start now: longest first, skipping any too large.

    A build with nothing running comes before the others, so that a long one cannot starve it.
    """
    running = [ticket for ticket in tickets if ticket.running]
    busy_builds = {ticket.build for ticket in running}
    started = []
    for ticket in sorted(tickets, key=lambda t: (t.build in busy_builds, -t.seconds, t.name)):
        fits = sum(other.memory for other in running) + ticket.memory <= budget
        if not ticket.running and len(running) < jobs and (fits or not running):
            running.append(ticket)
            started.append(ticket)
    return started


def live_tickets(ledger: str) -> Iterator[Ticket]:
    for name in os.listdir(ledger):
        with open(os.path.join(ledger, name)) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                yield Ticket(*json.load(file))
            else:
                os.unlink(file.name)


@contextmanager
def exclusive(directory: str) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def reserve(ledger: str, ticket: Ticket, jobs: int, budget: int) -> Iterator[None]:
    """Wait until the ticket is admitted, and hold its share until the block ends."""
    with exclusive(ledger):
        file = open(os.path.join(ledger, ticket.name), "w")  # noqa: SIM115
        fcntl.flock(file, fcntl.LOCK_EX)
        print(json.dumps(ticket), file=file, flush=True)
    with file:
        while not ticket.running:
            with exclusive(ledger):
                if ticket in admitted(list(live_tickets(ledger)), jobs, budget):
                    ticket = ticket._replace(running=True)
                    file.seek(0)
                    file.truncate()
                    print(json.dumps(ticket), file=file, flush=True)
                    break
                seen = os.stat(ledger).st_mtime_ns
            wait_for_change(ledger, seen)
        yield
        with exclusive(ledger):
            os.unlink(file.name)


def wait_for_change(ledger: str, seen: int) -> None:
    """Sleep until a job comes or goes. Reading every ticket at each poll would take a core."""
    deadline = time.monotonic() + RECHECK_SECONDS
    while os.stat(ledger).st_mtime_ns == seen and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)


def short_name(output: str) -> str:
    """Return a name for an object file that is the same in every build directory."""
    return "/".join(output.split("/")[-2:])


def estimate(
    output: str, known: dict[str, tuple[int, float]], costs: list[tuple[str, int, float]]
) -> tuple[int, float]:
    """Return memory and seconds: as last measured, else from the first pattern that matches."""
    if measured := known.get(short_name(output)):
        return int(measured[0] * HEADROOM), measured[1]
    for pattern, memory, seconds in costs:
        if fnmatch(output, pattern):
            return memory, seconds
    return DEFAULT_MEMORY, DEFAULT_SECONDS


def compile_once(argv: list[str]) -> tuple[int, bytes, int, float]:
    """Run a compiler. Return its exit status, diagnostics, peak memory and CPU seconds."""
    with subprocess.Popen(argv, stderr=subprocess.PIPE) as child:
        assert child.stderr is not None
        diagnostics = child.stderr.read()
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
    return child.returncode, diagnostics, usage.ru_maxrss * 1024, usage.ru_utime + usage.ru_stime


def reproducible_flags(compiler: str, output: str) -> list[str]:
    """Return the flags that keep nvcc's process id out of the object's symbols."""
    if os.path.basename(compiler) != "nvcc":
        return []
    flags = ["--objdir-as-tempdir"]  # The symbol table names an intermediate file.
    if b"--frandom-seed" in subprocess.check_output([compiler, "--help"]):
        flags.append(f"--frandom-seed={short_name(output)}")
    return flags


def was_killed(status: int, diagnostics: bytes) -> bool:
    return status in (-9, 137) or (status != 0 and any(s in diagnostics for s in KILL_SIGNS))


def main(argv: list[str]) -> int:
    with open(os.environ["SPARKWHEELS_GATE"]) as file:
        settings = json.load(file)
    # ccache before 4.14 does not know the long spelling, and then caches nothing.
    argv = ["-MD" if word == "--generate-dependencies-with-compile" else word for word in argv]
    output = argv[argv.index("-o") + 1] if "-o" in argv[:-1] else argv[-1]
    argv += reproducible_flags(argv[0], output)
    memory, seconds = estimate(output, settings["known"], settings["costs"])
    while True:
        ticket = Ticket(
            f"{settings['build']}-{os.urandom(8).hex()}", memory, seconds, running=False
        )
        with reserve(settings["ledger"], ticket, settings["jobs"], settings["memory"]):
            start = time.time()
            status, diagnostics, peak, cpu = compile_once([*settings["prefix"], *argv])
        killed = was_killed(status, diagnostics)
        with open(settings["report"], "a") as report:
            entry = {"file": short_name(output), "memory": peak, "seconds": cpu, "killed": killed}
            report.write(json.dumps(entry | {"start": start, "end": time.time()}) + "\n")
        if not killed or memory >= settings["memory"]:
            sys.stderr.buffer.write(diagnostics)
            return status if status >= 0 else 128 - status
        memory = min(max(2 * memory, 2 * peak), settings["memory"])
        print(f"sparkwheels: {output} ran out of memory; again, beside fewer jobs", flush=True)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
