"""Serve one model for just long enough to measure it, where no client will find it."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparkwheels.core.home import Home
from sparkwheels.deploy.containers.launch import LaunchOptions
from sparkwheels.deploy.hosts.nodes import Node, inspect_node
from sparkwheels.deploy.hosts.remote import do_each
from sparkwheels.index import Speed
from sparkwheels.serving.model_recipes.resolve import ModelSpec
from sparkwheels.serving.running import clashes, servers, speed
from sparkwheels.serving.running.flags import ServeFlags
from sparkwheels.serving.running.idle import require_idle_gpus
from sparkwheels.serving.running.request import ServeRequest
from sparkwheels.serving.running.stop import stop_containers, stop_servers
from sparkwheels.util.errors import BadInput, Failure
from sparkwheels.util.frozen import fingerprint
from sparkwheels.workflows.models.serve_model import serve_model
from sparkwheels.workflows.releases import drift

SERVER_NAME = "upgrade-trial"
FIRST_PORT = 18000


@dataclass(frozen=True)
class Measurement:
    speed: Speed
    answers: drift.Answers | None  # None if the model gives no logprobs.


class Trial:
    """One model, on as many of the hosts as it needs."""

    def __init__(self, home: Home, spec: ModelSpec, options: LaunchOptions) -> None:
        if spec.nodes > len(options.hosts):
            raise BadInput(f"it needs {spec.nodes} nodes", "Name them with --hosts.")
        self._home, self._spec = home, spec
        self._options = replace(options, hosts=options.hosts[: spec.nodes])

    def measure(self, image: str) -> Measurement:
        """Start the model from an image, time it, record its answers, and stop it."""
        nodes = require_idle(self._options)
        [port] = clashes.free_ports(nodes[0], FIRST_PORT, 1, avoid=0)
        key = secrets.token_hex(8)
        # These override the recipe's, because vLLM takes the last value of a repeated flag.
        private = ("--host", "127.0.0.1", "--port", str(port), "--api-key", key)
        spec = replace(self._spec, flags=(*self._spec.flags, *private))
        flags = ServeFlags(name=SERVER_NAME, tag=image, check=False)
        request = ServeRequest(spec, self._options, flags)
        try:
            server = serve_model(self._home, request).server
            api = speed.CompletionsApi.of(server, key)
            rates, answers = speed.measure(api), drift.record(api)
        except speed.NoText:
            rates, answers = speed.Rates(0, 0, 0, 0), None
        except Failure as failure:
            failure.hint = failure.hint or f"`sparkwheels models.logs {SERVER_NAME}` has its log."
            raise
        finally:
            if started := servers.server_called(self._home, SERVER_NAME):
                stop_containers(started)
        return Measurement(Speed(**rates._asdict(), conditions=self._conditions(nodes)), answers)

    def _conditions(self, nodes: Sequence[Node]) -> str:
        spec = self._spec
        gpus = [[gpu.model_dump() for gpu in node.gpus] for node in nodes]
        mods = [mod.name for mod in spec.mods]
        env = {**spec.env, **self._options.env}
        return fingerprint([speed.METHOD, spec.command, env, mods, gpus])[:16]


def require_idle(options: LaunchOptions) -> list[Node]:
    """Return the nodes, or fail if one of their GPUs is in use."""
    nodes = do_each(lambda host: inspect_node(host, engine=options.engine), options.hosts)
    require_idle_gpus(nodes)
    return nodes


def discard_server(home: Home) -> None:
    """Remove the last trial's server with its log, even if a killed run left it running."""
    if servers.server_called(home, SERVER_NAME):
        stop_servers(home, SERVER_NAME)
