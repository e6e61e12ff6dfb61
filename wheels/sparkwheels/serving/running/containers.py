"""Describe the container in which one node runs its part of a `vllm serve` command."""

from collections.abc import Sequence
from dataclasses import replace

from sparkwheels.deploy.containers.launch import Placement
from sparkwheels.deploy.hosts.nodes import Node
from sparkwheels.deploy.network import socket_variables
from sparkwheels.engines.commands import ContainerSpec
from sparkwheels.recipes.flashinfer.costs import ALL_MODULES
from sparkwheels.scripts import SCRIPTS
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.running import clashes
from sparkwheels.serving.running.command import GUARD_MODULE, LOOPBACK, ServerCommand
from sparkwheels.util import script_call
from sparkwheels.util.script_call import ScriptCall

STORE_MODULE = "sparkwheels_store_on_link"
# With one of these, a server on one node talks to others that we do not know of.
REACHING_OUT = ("--nnodes", "--data-parallel-address", "--kv-transfer-config")
# Our own --timeout watches for progress. vLLM's gives up on a long compile after 600 s.
ENGINE_READY_SECONDS = 24 * 3600


def server_container(
    command: ServerCommand, placements: Sequence[Placement], rank: int, *, plugin: bool = True
) -> ContainerSpec:
    """Return one node's container.

    With `plugin`, torch's store listens only on the link. That needs python3 in the image.
    """
    placement, head = placements[rank], placements[0].link
    gpus = sum(len(each.node.gpus) or 1 for each in placements)
    address = head.address if head else ""
    memory = clashes.claimed_memory(command.words, placement.node)
    ports = "" if rank else str(command.port)  # Only the head opens the port.
    spec = ContainerSpec(
        placement.reference,
        vllm_flags.for_node(command.words, rank, len(placements), gpus, address),
        env={
            "VLLM_ENGINE_READY_TIMEOUT_S": str(ENGINE_READY_SECONDS),
            **_compiler_limit(memory, placement.node),
            **command.env,
            **address_variables(placement, command.words),  # A recipe cannot change these.
        },
        secrets=command.secrets,
        labels={clashes.PORTS_LABEL: ports, clashes.MEMORY_LABEL: str(memory)},
    )
    modules = {}
    if command.keys:
        modules[f"{GUARD_MODULE}.py"] = (SCRIPTS / "key_guard.py").read_text()
    if head and plugin:
        modules |= _plugin_files(STORE_MODULE, (SCRIPTS / "store_on_link.py").read_text())
    if not modules:
        return spec
    call = ScriptCall(SCRIPTS / "with_modules.py", "run", {"files": modules})
    argv = [*script_call.loader("python3", "-I"), *spec.argv]
    return replace(spec, argv=argv, env={**spec.env, script_call.VARIABLE: call.line})


def address_variables(placement: Placement, words: Sequence[str]) -> dict[str, str]:
    """Keep vLLM's own sockets to the link or to loopback. By default they take the LAN port."""
    uses_ray = any(vllm_flags.value_of(words, flag) == "ray" for flag in vllm_flags.BACKENDS)
    if link := placement.link:
        return {"VLLM_HOST_IP": link.address, **socket_variables(link.interface.name)}
    if uses_ray or vllm_flags.has_flag(words, *REACHING_OUT):
        return {}
    return {"VLLM_HOST_IP": LOOPBACK, **socket_variables("lo")}


def _compiler_limit(server_memory: int, node: Node) -> dict[str, str]:
    """Lower MAX_JOBS if that many of FlashInfer's largest compiles do not fit beside the server."""
    usable = min(node.memory.available, int(clashes.MAX_COMBINED_SHARE * node.memory.total))
    jobs = (usable - server_memory) // ALL_MODULES.memory
    return {"MAX_JOBS": str(max(jobs, 1))} if jobs < vllm_flags.IMAGE_JOBS else {}


def _plugin_files(module: str, source: str) -> dict[str, str]:
    """Return the files of an installed plugin, whose `register` vLLM calls in every process."""
    return {
        f"{module}.py": source,
        f"{module}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n",
        f"{module}-1.dist-info/entry_points.txt": (
            f"[vllm.general_plugins]\n{module} = {module}:register\n"
        ),
    }
