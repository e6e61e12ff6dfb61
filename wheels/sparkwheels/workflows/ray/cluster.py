"""Every call to Ray: listing its nodes, and running a worker's method on them."""

import asyncio
import logging
import platform
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, TypeVar

import ray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sparkwheels.builder.budget import Budget
from sparkwheels.core.home import Home
from sparkwheels.util import console
from sparkwheels.util.errors import Failure, raise_all
from sparkwheels.workflows.ray.worker import BuildOrder, Worker

T = TypeVar("T")
CONNECT_SECONDS = 5
WATCH_SECONDS = 2
NODE_ID_LABEL = "ray.io/node-id"
RETRY_HINT = "Run this again: the index keeps what is finished."
LOST = (exceptions.NodeDiedError, exceptions.TaskUnschedulableError)


@dataclass(frozen=True)
class RayNode:
    address: str
    budget: Budget


@contextmanager
def connected(host: str, port: int) -> Iterator[None]:
    """Join a Ray cluster. Leaving the block cancels this run's tasks and their compilers."""
    try:  # Ray itself would try for many minutes.
        socket.create_connection((host.strip("[]"), port), CONNECT_SECONDS).close()
    except OSError as error:
        message = f"Ray does not answer at {host}:{port}: {error.strerror or error}"
        raise Failure(
            message, "Start its head with `ray start --head`; see docs/guides/ray.md."
        ) from None
    on_term = signal.getsignal(signal.SIGTERM)
    with redirect_stdout(sys.stderr):
        try:
            ray.init(f"{host}:{port}", log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, RuntimeError, exceptions.RayError) as error:
            raise Failure(
                f"Ray at {host}:{port} cannot be joined: {str(error).strip():.500}",
                "Run this on a node of the cluster, with its versions of Ray and Python, and its "
                "RAY_AUTH_MODE and token.",
            ) from None
        signal.signal(signal.SIGTERM, on_term)
        try:
            yield
        finally:
            ray.shutdown()


@dataclass
class Cluster:
    """The nodes that take part, by their ids. One that joins Ray later gets no task."""

    order: BuildOrder
    nodes: dict[str, RayNode] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._order = ray.put(self.order)
        for node_id, node in _live_nodes().items():
            resources = node["Resources"]
            if resources.get("CPU", 0) >= 1:
                budget = Budget(int(resources["CPU"]), int(resources["memory"]))
                self.nodes[node_id] = RayNode(node["NodeManagerAddress"], budget)

    @property
    def smallest(self) -> Budget:
        """The largest budget that every node can give, so a task can move to any node."""
        budgets = [node.budget for node in self.nodes.values()]
        return Budget(min(b.jobs for b in budgets), min(b.memory for b in budgets))

    async def drop_unusable_nodes(self) -> None:
        """Drop nodes that cannot compile for the order's CPU; fail if one lacks sparkwheels."""

        @ray.remote
        def describe() -> tuple[str, bool]:  # Local, so that Ray sends its code and not its name.
            return platform.machine(), bool(find_spec("sparkwheels"))

        found = await self._ask_each_node(
            lambda node: describe.options(**_pinned_to(node)).remote()
        )
        for node, (cpu, installed) in found.items():
            address = self.nodes[node].address
            if cpu not in (self.order.cpu, "x86_64"):  # x86_64 can compile for a Spark too.
                console.warn(f"{address} is {cpu}, not {self.order.cpu}, so it gets no task")
                del self.nodes[node]
            elif not installed:
                hint = "Start Ray there from the environment in which sparkwheels is installed."
                raise Failure(f"on {address}: Ray's Python has no sparkwheels", hint)
        problems = await self.everywhere(Worker.cross_compiling_problem) if self.nodes else {}
        for node, problem in problems.items():
            if problem:
                console.warn(f"{self.nodes.pop(node).address} gets no task: {problem}")
        if not self.nodes:
            hint = "Add one, or name the cluster's CPU with --platform."
            raise Failure(f"the Ray cluster has no node that can build for {self.order.cpu}", hint)

    async def anywhere(self, needs: Budget, method: Callable[..., T], *args: object) -> T:
        """Run a worker's method on a node that Ray chooses, or on another if that one is lost."""
        ours = {NODE_ID_LABEL: f"in({','.join(self.nodes)})"}
        options = {"num_cpus": needs.jobs, "memory": needs.memory, "label_selector": ours}
        try:
            return await self._call(options, method, *args)
        except LOST:
            raise Failure("a task has lost every node that it was tried on", RETRY_HINT) from None

    async def everywhere(self, method: Callable[..., T], *args: object) -> dict[str, T]:
        """Run a worker's method on every node, even busy ones. Lost nodes give no answer."""
        return await self._ask_each_node(lambda node: self._call(_pinned_to(node), method, *args))

    async def watch(self) -> None:
        """Fail once every node is lost. Ray itself would wait for ever."""
        while True:
            self._drop(self.nodes.keys() - _live_nodes().keys())
            await asyncio.sleep(WATCH_SECONDS)

    def _drop(self, lost: set[str]) -> None:
        for node in lost & self.nodes.keys():
            console.warn(f"{self.nodes.pop(node).address} is lost; its running tasks start again")
        if not self.nodes:
            raise Failure("every node is lost", RETRY_HINT)

    async def _ask_each_node(self, ask: Callable[[str], Any]) -> dict[str, Any]:
        nodes = list(self.nodes)
        answers = await asyncio.gather(*map(ask, nodes), return_exceptions=True)
        raise_all([answer for answer in answers if isinstance(answer, Failure)])
        for answer in answers:
            if isinstance(answer, BaseException) and not isinstance(answer, LOST):
                raise answer
        given = {n: a for n, a in zip(nodes, answers, strict=True) if not isinstance(a, LOST)}
        self._drop(set(nodes) - given.keys())
        return given

    async def _call(self, options: dict[str, Any], method: Callable[..., T], *args: object) -> T:
        task = _remote_task.options(name=method.__name__, **options)
        try:
            answer: T | Failure = await task.remote(self._order, self.nodes, method, *args)
        except (exceptions.WorkerCrashedError, exceptions.OutOfMemoryError) as error:
            message = f"Ray gave up on a task: {str(error).strip():.500}"
            raise Failure(message, RETRY_HINT) from None
        if isinstance(answer, Failure):
            raise answer
        return answer


def _live_nodes() -> dict[str, Any]:
    listing: Callable[[], list[dict[str, Any]]] = ray.nodes
    return {node["NodeID"]: node for node in listing() if node["Alive"]}


def _pinned_to(node: str) -> dict[str, Any]:
    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _run_on_node(
    order: BuildOrder, nodes: Mapping[str, RayNode], method: Callable[..., T], *args: object
) -> T | Failure:
    """Run a worker's method. Return any failure, because Ray would wrap a raised one."""
    node, home = nodes[ray.get_runtime_context().get_node_id()], Home.find()
    try:
        with home.in_use():
            return method(Worker(order, home, node.budget), *args)
    except Failure as failure:
        return Failure(f"on {node.address}: {failure.message}", failure.hint)
    except OSError as error:
        return Failure(f"on {node.address}: {error}", "Check its permissions and its free disk.")


_remote_task = ray.remote(_run_on_node)
