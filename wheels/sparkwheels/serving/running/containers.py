"""Describe the container in which one node runs its part of a `vllm serve` command."""

from collections.abc import Sequence
from dataclasses import replace

from sparkwheels.deploy.containers.launch import Placement
from sparkwheels.deploy.hosts.nodes import Node
from sparkwheels.engines.commands import ContainerSpec
from sparkwheels.recipes.flashinfer.costs import ALL_MODULES
from sparkwheels.scripts import SCRIPTS
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.running import clashes
from sparkwheels.serving.running.command import GUARD_MODULE, ServerCommand
from sparkwheels.util import script_call
from sparkwheels.util.script_call import ScriptCall

STORE_MODULE = "sparkwheels_store_on_link"
# With one of these, a server on one node talks to others that we do not know of.
REACHING_OUT = ("--nnodes", "--data-parallel-address", "--kv-transfer-config")
# Our own --timeout watches for progress. vLLM's gives up on a long compile after 600 s.
ENGINE_READY_SECONDS = 24 * 3600
IMAGE_JOBS = 4  # A runtime image's own MAX_JOBS.


def server_container(
    command: ServerCommand, placements: Sequence[Placement], rank: int, *, plugin: bool = True
) -> ContainerSpec:
    """Return one node's container. `plugin` keeps torch's store to the link, and needs python3."""
    placement, head = placements[rank], placements[0].link
    gpus = sum(len(each.node.gpus) or 1 for each in placements)
    address = head.address if head else ""
    claim = clashes.Claim(command.words)
    spec = ContainerSpec(
        placement.reference,
        vllm_flags.for_node(command.words, rank, len(placements), gpus, address),
        env={
            "VLLM_ENGINE_READY_TIMEOUT_S": str(ENGINE_READY_SECONDS),
            **_compiler_limit(claim, placement.node),
            **command.env,
            **address_variables(placement, command.words),  # A recipe cannot change these.
        },
        secrets=command.secrets,
        labels=claim.labels(placement.node, is_head=not rank),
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
        address, interface = link.address, link.interface.name
    elif uses_ray or vllm_flags.has_flag(words, *REACHING_OUT):
        return {}
    else:
        address, interface = "127.0.0.1", "lo"
    # NCCL takes a name as a prefix, unless "=" comes first.
    interfaces = {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}
    return {"VLLM_HOST_IP": address, **interfaces}


def _compiler_limit(claim: clashes.Claim, node: Node) -> dict[str, str]:
    """Lower MAX_JOBS if that many of FlashInfer's largest compiles do not fit beside the server."""
    usable = min(node.memory.available, int(clashes.MAX_COMBINED_SHARE * node.memory.total))
    jobs = (usable - claim.memory_on(node)) // ALL_MODULES.memory
    return {"MAX_JOBS": str(max(jobs, 1))} if jobs < IMAGE_JOBS else {}


def _plugin_files(module: str, source: str) -> dict[str, str]:
    """Return the files of an installed plugin, whose `register` vLLM calls in every process."""
    return {
        f"{module}.py": source,
        f"{module}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n",
        f"{module}-1.dist-info/entry_points.txt": (
            f"[vllm.general_plugins]\n{module} = {module}:register\n"
        ),
    }
