"""The task that runs any command in a runtime image."""

import sys

from sparkwheels.cli.cluster import IMAGE_HELP, LAUNCH_HELP, host_list, image_reference
from sparkwheels.cli.command import DEFAULT_PROFILE, Outcome, command


@command(
    "image.run",
    hosts="One container on each of a,b, or of all in hosts.toml or .env, head first.",
    print="Show the commands and run nothing.",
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
    print: bool = False,
    remainder: tuple[str, ...] = (),
) -> Outcome:
    """Run the command after `--`, such as `vllm serve MODEL`, in the image: here, or on --hosts."""
    from sparkwheels.deploy.containers.launch import parse_options
    from sparkwheels.deploy.containers.run import run_attached, run_together
    from sparkwheels.serving.running.containers import plan_run
    from sparkwheels.serving.vllm_flags import is_serve
    from sparkwheels.util.process import quote

    reference = image_reference(profile, release, tag)
    options = parse_options(host_list(hosts), engine, env, volume, interface)
    plans = plan_run(reference, remainder, options, attached=not hosts)
    containers = [{"host": p.host.name, "name": p.spec.name, "argv": p.argv} for p in plans]
    data = {"containers": containers}
    if print:
        return Outcome(data, [f"# on {c.host}\n{quote(c.argv)}" for c in plans])
    flags = sys.argv[: sys.argv.index("--")]
    output = sys.stderr if "--json" in flags else sys.stdout
    if hosts:
        run_together(plans, output, one_service=is_serve(remainder))
    else:
        run_attached(plans[0], output)
    return Outcome(data, [])
