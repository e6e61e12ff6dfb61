"""What `models.serve` is asked to start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparkwheels.core.home import Home
from sparkwheels.deploy.containers.launch import MODELS, LaunchOptions, parse_options
from sparkwheels.deploy.hosts.host_lists import HostList
from sparkwheels.engines.commands import Mount
from sparkwheels.profile.workspace import Workspace
from sparkwheels.serving import vllm_flags
from sparkwheels.serving.model_recipes.resolve import ModelSpec, resolve_model
from sparkwheels.serving.running.command import ServerCommand, secure_command
from sparkwheels.serving.running.flags import ServeFlags
from sparkwheels.serving.running.servers import ALL, server_name
from sparkwheels.util.errors import BadInput

# A server gets its models mounted. Online, vLLM would fetch a revision that we have not verified.
OFFLINE = {"HF_HOME": MODELS, "HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1"}
HUB_TOKENS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN")


@dataclass(frozen=True)
class ServeRequest:
    spec: ModelSpec
    options: LaunchOptions
    flags: ServeFlags

    def command(self, home: Home) -> ServerCommand:
        """Return the `vllm serve` command, with its name, address and key."""
        spec, flags = self.spec, self.flags
        name = server_name(flags.name or spec.name)
        if name == ALL:
            hint = "Choose another with --name."
            raise BadInput(f"a server cannot be called {ALL}: that means every server", hint)
        # A --config file may lie in any of these.
        mounts = [volume.mount for volume in spec.volumes]
        mounts += [Mount(spec.directory, spec.model)] if spec.directory else []
        options = replace(self.options, volumes=(*mounts, *self.options.volumes))
        env = spec.env | OFFLINE
        return secure_command(
            home, name, spec.command, env, options, expose=flags.expose, no_key=flags.no_key
        )


def make_request(
    workspace: Workspace, model: str, words: Sequence[str], listed: HostList, flags: ServeFlags
) -> ServeRequest:
    """Resolve what the user typed. `words` are for `vllm serve`."""
    spec = resolve_model(
        workspace,
        model,
        settings=flags.set,
        flags=words,
        mods=flags.mod,
        skip_mods=flags.skip_mod,
        trust=flags.trust,
        volumes=flags.volume,
        nodes=len(listed.hosts),
        profile=flags.profile,
        image=flags.tag,
    )
    sets_host = any(setting.lower().startswith("host=") for setting in flags.set)
    if not (sets_host or vllm_flags.has_flag(words, "--host")):
        spec = replace(spec, flags=tuple(vllm_flags.without(spec.flags, "--host")))
    # A .env gives its token to every container, and an offline server has no use for it.
    env = {name: value for name, value in listed.env.items() if name not in HUB_TOKENS}
    listed = replace(listed, hosts=listed.hosts[: spec.nodes], env=env)
    options = parse_options(listed, flags.engine, flags.env, flags.volume, flags.interface)
    return ServeRequest(spec, options, flags)
