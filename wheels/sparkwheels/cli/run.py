"""The task that runs any command in a runtime image."""

import sys

from sparkwheels.cli.cluster import IMAGE_HELP, LAUNCH_HELP, host_list, image_reference
from sparkwheels.cli.command import DEFAULT_PROFILE, Outcome, command
from sparkwheels.core.home import Home
from sparkwheels.serving.running.flags import EXPOSE_HELP, NO_KEY_HELP
from sparkwheels.util import console


@command(
    "image.run",
    hosts="One container on each of a,b, or of all in hosts.toml or .env, head first.",
    print="Show the commands and run nothing.",
    expose=EXPOSE_HELP,
    no_key=NO_KEY_HELP,
    **IMAGE_HELP,
    **LAUNCH_HELP,
)
def run(
    hosts: str = "",
    profile: str = DEFAULT_PROFILE,
    release: str = "",
    tag: str = "",
    engine: str = "auto",
    env: tuple[str, ...] = (),
    volume: tuple[str, ...] = (),
    interface: str = "",
    expose: bool = False,
    no_key: bool = False,
    print: bool = False,
    remainder: tuple[str, ...] = (),
) -> Outcome:
    """Run the command after `--`, such as `vllm serve MODEL`, in the image: here, or on --hosts."""
    from sparkwheels.cli.views import servers as views
    from sparkwheels.deploy.containers.launch import parse_options
    from sparkwheels.deploy.containers.run import run_attached, run_together
    from sparkwheels.deploy.shipping.ship import common_cpu
    from sparkwheels.serving.running import clashes, foreground

    options = parse_options(host_list(hosts), engine, env, volume, interface)
    reference = image_reference(profile, release, tag, "" if tag else common_cpu(options.hosts))
    server = foreground.run_command(Home.find(), remainder, options, expose=expose, no_key=no_key)
    plans = foreground.plan_run(reference, server or remainder, options, attached=not hosts)
    planned = views.planned_containers(plans)
    if print:
        return planned
    if server:
        clashes.refuse_clashes(server.words, [plan.node for plan in plans])
        console.say(views.who_can_reach(server, options.hosts[0]))
    output = sys.stderr if "--json" in sys.argv[: sys.argv.index("--")] else sys.stdout
    if hosts:
        run_together(plans, views.line_printer(plans, output), one_service=bool(server))
    else:
        run_attached(plans[0], output)
    return Outcome(planned.data, [])
