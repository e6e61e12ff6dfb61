"""Project the compiles that this host has measured onto one, two and four Sparks.

    python benchmarks/projection.py

Build a profile in a new SPARKWHEELS_HOME first, so that the home knows of no other compiles. The
result is a simulation of the real scheduling, and no measurement. It counts only compiles, and only
those of 2 seconds or more: the home records no quicker ones, since they may have been cache hits.
"""

import heapq
import sys
from collections import defaultdict
from collections.abc import Sequence

from sparkwheels.builder import usage
from sparkwheels.builder.budget import GIB, Budget
from sparkwheels.core.home import Home
from sparkwheels.recipes.ptx import tools
from sparkwheels.scripts import compiler_launcher
from sparkwheels.util import console
from sparkwheels.workflows.ray.needs import needs_of

SPARK = Budget(20, 100 * GIB)
Costs = Sequence[tuple[int, float]]  # Each file's memory and seconds.


def main() -> None:
    known = usage.known_costs(Home.find())
    if not known:
        sys.exit("Nothing has been compiled in this home. Run wheels.all first.")
    tasks: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for file, cost in known.items():
        tasks[task_of(file)].append(cost)
    seconds = [seconds for _, seconds in known.values()]
    console.show(
        f"Measured: {len(known)} files in {len(tasks)} tasks, {console.duration(sum(seconds))} of "
        f"CPU. The longest file took {console.duration(max(seconds))}.\n"
        f"Projected for {SPARK.jobs} cores like this machine's, and {SPARK.memory // GIB} GiB:"
    )
    alone = simulate([list(known.values())], 1, SPARK)  # Without Ray, all files share one queue.
    times = {1: alone} | {count: simulate(list(tasks.values()), count, SPARK) for count in (2, 4)}
    rows = [(count, console.duration(time), f"{alone / time:.2f}") for count, time in times.items()]
    console.show(console.table(("Sparks", "projected", "ratio"), rows))


def task_of(file: str) -> str:
    """Return the Ray task that compiles a file: a fatbin, vLLM, or a module of FlashInfer."""
    folder = file.partition("/")[0]
    if folder == tools.FOLDER:
        return file
    return "vllm" if file.endswith((".cu.o", ".cpp.o")) else folder  # That is CMake's naming.


def simulate(tasks: Sequence[Costs], machines: int, node: Budget) -> float:
    """Return the seconds that these tasks take on so many nodes.

    The longest task goes first, to a node where its needs fit. Its files start as that node's
    compiler launcher would start them.
    """
    queue = sorted(tasks, key=lambda costs: -max(seconds for _, seconds in costs))
    waiting = {str(n): (costs, needs_of(costs, node)) for n, costs in enumerate(queue)}
    placed: list[dict[str, Budget]] = [{} for _ in range(machines)]
    ledgers: list[dict[str, compiler_launcher.Ticket]] = [{} for _ in range(machines)]
    ends: list[tuple[float, int, str]] = []
    now = 0.0

    def spare(machine: int) -> tuple[int, int]:
        held = placed[machine].values()
        return node.jobs - sum(b.jobs for b in held), node.memory - sum(b.memory for b in held)

    while True:
        rooms = [spare(machine) for machine in range(machines)]
        for task, (costs, needs) in list(waiting.items()):
            fit = [m for m, (j, b) in enumerate(rooms) if j >= needs.jobs and b >= needs.memory]
            if fit:
                machine = max(fit, key=rooms.__getitem__)
                placed[machine][task] = waiting.pop(task)[1]
                rooms[machine] = spare(machine)
                for number, cost in enumerate(costs):
                    name = f"{task}/{number}"
                    ledgers[machine][name] = compiler_launcher.Ticket(name, *cost, running=False)
        for machine, ledger in enumerate(ledgers):
            for ticket in compiler_launcher.admitted(list(ledger.values()), node.jobs, node.memory):
                ledger[ticket.name] = ticket._replace(running=True)
                heapq.heappush(ends, (now + ticket.seconds, machine, ticket.name))
        if not ends:
            return now
        now, machine, name = heapq.heappop(ends)
        del ledgers[machine][name]
        task = name.partition("/")[0]
        if not any(other.startswith(f"{task}/") for other in ledgers[machine]):
            del placed[machine][task]


if __name__ == "__main__":
    main()
