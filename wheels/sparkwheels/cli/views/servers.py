"""The text and JSON of the tasks that start and list servers."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import TYPE_CHECKING, TextIO

from sparkwheels.cli import hints
from sparkwheels.cli.command import Outcome
from sparkwheels.deploy.containers.launch import ContainerPlan
from sparkwheels.deploy.hosts.host import Host
from sparkwheels.scripts.api_client import COMPLETIONS, QUESTIONS, TRANSCRIPTIONS
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.running.command import ServerCommand
from sparkwheels.serving.running.request import ServeRequest
from sparkwheels.serving.running.servers import Server
from sparkwheels.util import console
from sparkwheels.util.process import quote
from sparkwheels.util.urls import is_secret

if TYPE_CHECKING:
    from sparkwheels.serving.running.status import ServerStatus
    from sparkwheels.workflows.models.serve_model import StartedServer


def planned_commands(request: ServeRequest, command: ServerCommand) -> Outcome:
    """Show each node's command. No node is asked, so the head's name stands for its address."""
    spec, options = request.spec, request.options
    for mod in spec.mods:
        if not mod.folder:
            console.warn(f"the mod {mod.name} was not found, and is needed to start")
    variables = {**command.env, **options.env}
    hidden = {name for name, value in variables.items() if is_secret(name, value)}
    hidden |= {*options.secrets, *command.secrets}
    env = {name: value for name, value in variables.items() if name not in hidden}
    assignments = [f"{name}={quote([value])}" for name, value in env.items()]
    head = options.hosts[0].address
    nodes, text = [], []
    for rank, host in enumerate(options.hosts):
        argv = vllm_flags.for_node(command.words, rank, spec.nodes, spec.nodes, head)
        nodes.append({"host": host.name, "argv": argv, "env": env, "secrets": sorted(hidden)})
        text += [_heading(host, sorted(hidden)), " ".join([*assignments, quote(argv)])]
    data = {
        "name": spec.name,
        "model": spec.model,
        "profile": spec.profile,
        "mods": [asdict(mod) for mod in spec.mods],
        "notes": spec.notes,
        "nodes": nodes,
    }
    return Outcome(data, [*text])


def planned_containers(plans: Sequence[ContainerPlan]) -> Outcome:
    containers = [{"host": p.host.name, "name": p.spec.name, "argv": p.argv} for p in plans]
    text = [f"{_heading(p.host, sorted(p.spec.client_env))}\n{quote(p.argv)}" for p in plans]
    return Outcome({"containers": containers}, [*text])


def line_printer(
    plans: Sequence[ContainerPlan], output: TextIO
) -> Callable[[ContainerPlan, str], None]:
    """Return a function that prints a container's line after its host's name."""
    width = max(len(plan.host.name) for plan in plans)

    def show(plan: ContainerPlan, line: str) -> None:
        with suppress(BrokenPipeError):
            output.write(f"{plan.host.name:{width}} | {line}\n")
            output.flush()

    return show


def who_can_reach(command: ServerCommand, head: Host) -> str:
    if not command.is_exposed:
        where = "this machine" if head.is_local else head.name
        return f"Only {where} can reach the API. --expose opens it, behind a key."
    if not command.keys:
        return "Anyone on the network can use the API: it has no key."
    if command.has_made_key:
        return f"The API is open, behind the key of `sparkwheels models.key {command.name}`."
    return "The API is open to the network, behind your key."


def started(result: "StartedServer") -> Outcome:
    server, head = result.server, result.server.containers[0].host
    hosts = [container.host.name for container in server.containers]
    text = [
        _phases(result.seconds),
        f"{result.served_name} is serving at {server.url}, on {', '.join(hosts)}.",
        hints.with_user_flags(who_can_reach(result.command, head)),
        *_example(result),
        hints.with_user_flags(f"Stop it:  sparkwheels models.stop {server.name}"),
    ]
    seconds = {phase: round(taken, 1) for phase, taken in result.seconds.items()}
    data = {"served_name": result.served_name, "hosts": hosts, "seconds": seconds}
    return Outcome(_identify(server) | data, [*text])


def statuses(pairs: "Sequence[tuple[Server, ServerStatus]]", damaged: Sequence[str]) -> Outcome:
    data, rows, explanations = [], [], []
    for server, status in pairs:
        nodes = [asdict(node) for node in status.nodes]
        finding = status.finding.model_dump() if status.finding else None
        state = {"state": status.state, "reason": status.reason, "finding": finding}
        data.append(_identify(server) | state | {"nodes": nodes})
        hosts = ", ".join(node.host for node in status.nodes)
        rows.append((server.name, status.state, server.url, hosts, server.release))
        if restarts := max(node.restarts for node in status.nodes):
            explanations.append(f"\n{server.name} has restarted {restarts} time(s)")
        if status.reason:
            explanations.append(f"\n{server.name}: {status.reason}")
        if status.finding:
            explanations.append(status.finding.describe())
        if server.format == 1 and status.state != "stopped":
            explanations.append(
                f"\n{server.name} may be open to the network: an older sparkwheels started it."
                "\nStop it and serve it again."
            )
    document = {"servers": data, "damaged": damaged}
    if not pairs:
        return Outcome(document, [] if damaged else ["No server was started from this machine."])
    table = console.table(("server", "state", "address", "nodes", "release"), rows)
    return Outcome(document, [table, *explanations])


def _heading(host: Host, secrets: Sequence[str]) -> str:
    return f"# on {host}" + (f", with {', '.join(secrets)} in its environment" if secrets else "")


def _identify(server: Server) -> dict[str, object]:
    return server.model_dump(exclude={"format", "url_on_head", "containers", "start_id"})


def _phases(seconds: Mapping[str, float]) -> str:
    parts = [f"{phase} {taken:.0f} s" for phase, taken in seconds.items() if taken >= 1]
    total = f"Ready after {console.duration(sum(seconds.values()))}"
    return f"{total}: {', '.join(parts)}." if parts else f"{total}."


def _example(result: "StartedServer") -> list[str]:
    """Return a request for the user to paste, on the route that suits the model."""
    server, route = result.server, result.route
    if route not in QUESTIONS.keys() - {TRANSCRIPTIONS}:
        return []
    question = QUESTIONS[route]
    if route == COMPLETIONS:
        route = "/v1/chat/completions"
        question = {"messages": [{"role": "user", "content": "Hello!"}]}
    lines = [f"curl {quote([server.url.removesuffix('/v1') + route])}"]
    if server.has_key:
        show_key = hints.with_user_flags(f"sparkwheels models.key {server.name}")
        lines.append(f'-H "Authorization: Bearer $({show_key})"')
    lines.append(f"--json {quote([json.dumps(question)])}")
    head = server.containers[0].host
    label = "Try it:  " if server.exposed or head.is_local else f"On {head}:"
    return [f"{label} " + " \\\n    ".join(lines)]
