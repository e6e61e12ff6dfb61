from dataclasses import asdict
from typing import TYPE_CHECKING

from sparkwheels.cli import hints
from sparkwheels.cli.command import DEFAULT_PROFILE, Outcome, command
from sparkwheels.cli.flags import find_workspace
from sparkwheels.core.home import Home
from sparkwheels.core.platforms import PLATFORMS, parse_cpu
from sparkwheels.util import console
from sparkwheels.util.errors import Unreachable

if TYPE_CHECKING:
    from sparkwheels.deploy.hosts.host_lists import HostList

LAUNCH_HELP = {
    "env": "NAME=VALUE, or NAME for its value here. Can be repeated.",
    "volume": "SOURCE:DESTINATION[:ro] to mount on each host. Can be repeated.",
    "interface": "The network interface between the hosts (default: the fastest that they share).",
}
IMAGE_HELP = {
    "tag": "Any image, in place of a profile's.",
    "engine": "auto, docker or podman, for this machine.",
}


def host_list(flag: str) -> "HostList":
    from sparkwheels.deploy.hosts.host_lists import read_host_list

    return read_host_list(flag or "localhost", find_workspace())


def image_reference(profile: str, release: str, tag: str, platform: str = "") -> str:
    """Return the image that the flags name. By default, that is the promoted release's."""
    from sparkwheels import index
    from sparkwheels.deploy.hosts.images import RELEASE_ID_DIGITS, choose_reference

    choose_reference(profile, release, tag)  # Refuses bad flags before the index is asked.
    home, profile, release = Home.find(), profile.lower(), release.strip()
    if release and len(release) < RELEASE_ID_DIGITS:
        release = index.find_release(home, profile, parse_cpu(platform), release).id
    elif not (release or tag):
        # The tag `latest` moves only with image.build, and so lags behind a rollback.
        try:
            promoted = index.promoted(home, profile, parse_cpu(platform))
            release = promoted.id if promoted else ""
        except Unreachable as failure:
            console.warn(f"taking the image that was built last, because {failure.message}")
    return choose_reference(profile, release, tag)


@command(
    "image.ship",
    hosts="Like a,b (default: all, those in hosts.toml or .env).",
    platform="linux/arm64 or linux/amd64 (default: that of the hosts).",
    **IMAGE_HELP,
)
def ship(
    hosts: str = "all",
    profile: str = DEFAULT_PROFILE,
    release: str = "",
    tag: str = "",
    engine: str = "auto",
    platform: str = "",
) -> Outcome:
    """Copy an image to other hosts over SSH: only the layers that each one lacks."""
    from sparkwheels.deploy.shipping.ship import common_cpu, ship

    targets = host_list(hosts).hosts
    cpu = parse_cpu(platform) if platform or tag else common_cpu(targets)
    if cpu != parse_cpu():  # So that a hint says how to build for it.
        hints.given_flags["platform"] = PLATFORMS[cpu]
    reference = image_reference(profile, release, tag, cpu)
    shipment = ship(reference, targets, engine, cpu if platform else None)
    image, deliveries = shipment.image, shipment.deliveries
    layers = len(set(image.layers))
    rows = [
        (d.host, d.action, f"{d.layers_sent} of {layers}", console.size(d.bytes_sent))
        for d in deliveries
    ]
    failures = [f"{d.host}: {d.error}\n{d.hint or ''}".strip() for d in deliveries if d.error]
    return Outcome(
        {"tags": image.tags, "content": image.content, "hosts": [asdict(d) for d in deliveries]},
        [
            ", ".join(image.tags),
            console.table(("host", "image", "layers", "sent"), rows),
            *failures,
        ],
        ok=not failures,
    )
