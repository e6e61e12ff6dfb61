"""The tables and JSON of the tasks that download and serve models."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from sparkwheels.cli import hints
from sparkwheels.cli.command import Outcome
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.model_recipes.resolve import ModelSpec, read_recipe, resolve_model
from sparkwheels.util import console
from sparkwheels.util.errors import Failure
from sparkwheels.util.process import quote

if TYPE_CHECKING:
    from sparkwheels.deploy.containers.launch import LaunchOptions
    from sparkwheels.profile.workspace import Workspace
    from sparkwheels.serving.downloads.distribute import Distributed
    from sparkwheels.serving.model_recipes.recipe_collections import Collection
    from sparkwheels.serving.running.servers import Server, ServerStatus


def planned_commands(spec: ModelSpec, options: "LaunchOptions") -> Outcome:
    """Show each node's command. No node is asked, so the head's name stands for its address."""
    for mod in spec.mods:
        if not mod.folder:
            console.warn(f"the mod {mod.name} was not found, and is needed to start")
    env = {**spec.env, **options.env}
    assignments = [f"{name}={quote([value])}" for name, value in env.items()]
    head = options.hosts[0].address
    nodes, text = [], []
    for rank, host in enumerate(options.hosts):
        argv = vllm_flags.for_node(spec.command, rank, spec.nodes, spec.nodes, head)
        nodes.append({"host": host.name, "argv": argv, "env": env})
        text += [f"# on {host}", " ".join([*assignments, quote(argv)])]
    data = {
        "name": spec.name,
        "model": spec.model,
        "profile": spec.profile,
        "mods": [asdict(mod) for mod in spec.mods],
        "notes": spec.notes,
        "nodes": nodes,
    }
    return Outcome(data, [*text])


def _identify(server: "Server") -> dict[str, object]:
    return server.model_dump(include={"name", "model", "url", "image", "release", "restarts"})


def started(server: "Server", served_name: str) -> Outcome:
    hosts = [container.host.name for container in server.containers]
    question = {"model": served_name, "messages": [{"role": "user", "content": "Hello!"}]}
    curl = ["curl", f"{server.url}/chat/completions", "--json", json.dumps(question)]
    stop = hints.with_user_flags(f"sparkwheels models.stop {server.name}")
    return Outcome(
        _identify(server) | {"served_name": served_name, "hosts": hosts},
        [
            f"{served_name} is serving at {server.url}, on {', '.join(hosts)}.",
            f"Try it:   {quote(curl)}",
            f"Stop it:  {stop}",
        ],
    )


def downloaded(models: "Sequence[Distributed]") -> Outcome:
    data, text = [], []
    for model in models:
        hosts = [{"host": host, "bytes_sent": count} for host, count in model.sent.items()]
        sizes = {"size": model.size, "bytes_downloaded": model.downloaded}
        data.append({"model": model.model, **sizes, "hosts": hosts})
        text.append(f"{model.model} is complete and verified: {console.size(model.size)}")
        text.append(f"  downloaded now: {console.size(model.downloaded)}")
        text += [f"  sent to {host}: {console.size(count)}" for host, count in model.sent.items()]
    return Outcome({"models": data}, [*text])


def recipe_list(workspace: "Workspace", collections: "Sequence[Collection]") -> Outcome:
    """List every recipe with the fewest nodes that it takes, or with why it cannot be served."""
    recipes = []
    for collection in collections:
        for name, path in collection.recipes().items():
            entry: dict[str, object] = {"name": name, "collection": collection.name}
            entry |= dict.fromkeys(("model", "description", "nodes", "problem"))
            try:
                recipe = read_recipe(path)
                entry |= {"model": recipe.model, "description": recipe.description}
                entry["nodes"] = resolve_model(workspace, str(path)).nodes
            except Failure as failure:
                entry["problem"] = failure.message.removeprefix(f"{path.resolve()}: ")
            recipes.append(entry)
    rows = [
        (r["name"], r["collection"], r["nodes"] or "-", r["problem"] or r["description"] or "")
        for r in recipes
    ]
    sources = [{"name": c.name, "path": c.root, "commit": c.commit} for c in collections]
    return Outcome(
        {"recipes": recipes, "collections": sources},
        [console.table(("recipe", "collection", "nodes", "description"), rows)],
    )


def statuses(pairs: "Sequence[tuple[Server, ServerStatus]]") -> Outcome:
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
    if not pairs:
        return Outcome({"servers": []}, ["No server was started from this machine."])
    table = console.table(("server", "state", "address", "nodes", "release"), rows)
    return Outcome({"servers": data}, [table, *explanations])
