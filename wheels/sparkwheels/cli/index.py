from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated

from sparkwheels.cli.command import DEFAULT_PROFILE, Outcome, command
from sparkwheels.core.home import Home
from sparkwheels.core.platforms import parse_cpu
from sparkwheels.util import console
from sparkwheels.util.errors import BadInput

if TYPE_CHECKING:
    from sparkwheels.index.options import Options

RESET_HELP = "Do not keep --private, TLS and `--upstream off` from the last start."


@dataclass(frozen=True)
class ServerFlags:
    host: Annotated[str, "Loopback by default; 0.0.0.0 lets other hosts in."] = "127.0.0.1"
    port: Annotated[str, "The port (default: 8080). 0 takes any free one."] = "8080"
    upstream: Annotated[str, "Where other names go, or `off` (default: as for uv or pip)."] = ""
    private: Annotated[bool, "Reading needs a token too."] = False
    tls_cert: Annotated[str, "Serve HTTPS with this PEM certificate."] = ""
    tls_key: Annotated[str, "The certificate's PEM key."] = ""
    max_gb: Annotated[str, "The largest upload (default: 16)."] = "16"
    url: Annotated[str, "What other hosts call this index, if not http://HOSTNAME:PORT."] = ""

    def options(self) -> "Options":
        from sparkwheels.index.options import parse

        return parse(**asdict(self))


@command("index.serve", reset=RESET_HELP)
def serve(flags: ServerFlags, reset: bool = False) -> Outcome:
    """Run this host's index in the foreground."""
    from sparkwheels.index import daemon

    daemon.serve(Home.find(), flags.options(), reset)


@command("index.up", reset=RESET_HELP)
def up(flags: ServerFlags, reset: bool = False) -> Outcome:
    """Run this host's index in the background; with new flags, restart it."""
    from sparkwheels.cli.views import index as views
    from sparkwheels.index import daemon

    daemon.up(Home.find(), flags.options(), reset)
    return views.own_status(Home.find())


@command("index.unit", reset=RESET_HELP)
def unit(flags: ServerFlags, reset: bool = False) -> Outcome:
    """Print a systemd user unit that runs the index with these flags."""
    from sparkwheels.cli.views import index as views

    return views.systemd_unit(Home.find(), flags.options(), reset)


@command("index.down")
def down() -> Outcome:
    """Stop this host's index."""
    from sparkwheels.index import daemon

    stopped = daemon.down(Home.find()) is not None
    return Outcome({"stopped": stopped}, ["Stopped." if stopped else "The index was not running."])


@command("index.status")
def status() -> Outcome:
    """Say whether the index answers, and where."""
    from sparkwheels.cli.views import index as views

    return views.status(Home.find())


@command("index.token", read="Print the token that can only read.")
def token(read: bool = False) -> Outcome:
    """Print the upload token of this host's index."""
    from sparkindex.settings import read_token
    from sparkwheels.index import daemon

    server = daemon.running(Home.find())
    secret = server.token if server else daemon.token(Home.find())
    shown = read_token(secret) if read else secret
    return Outcome({"token": shown}, [shown])


@command("index.client", release="Hold to this release (default: follow the profile).")
def client(profile: str = DEFAULT_PROFILE, release: str = "") -> Outcome:
    """Print the pip and uv settings for other hosts."""
    from sparkwheels.cli.views import index as views
    from sparkwheels.index import find_release

    home, profile = Home.find(), profile.lower()
    held = find_release(home, profile, "", release) if release.strip() else None
    return views.client_settings(home, profile, held)


@command("image.dockerfile")
def dockerfile(profile: str = DEFAULT_PROFILE, release: str = "", platform: str = "") -> Outcome:
    """Print a plain Dockerfile that installs a release from the index."""
    from sparkwheels.cli.views import index as views
    from sparkwheels.index import find_release

    home = Home.find()
    return views.dockerfile(home, find_release(home, profile.lower(), parse_cpu(platform), release))


@command("index.releases", compare="Show what differs between this release and --release.")
def releases(profile: str = DEFAULT_PROFILE, compare: str = "", release: str = "") -> Outcome:
    """List a profile's releases, or compare two."""
    from sparkwheels.cli.views import index as views
    from sparkwheels.index import find_release

    home, profile = Home.find(), profile.lower()
    if not compare.strip():
        if release:
            raise BadInput("--release goes with --compare", "Give the other release's id there.")
        return views.releases(home, profile)
    old = find_release(home, profile, "", compare)
    return views.comparison(old, find_release(home, profile, old.cpu, release))


@command("index.rollback", release="The release to go to (default: the one promoted before).")
def rollback(profile: str = DEFAULT_PROFILE, release: str = "", platform: str = "") -> Outcome:
    """Promote an earlier release again. Hosts follow with their usual upgrade."""
    from sparkindex.state import rollback_order
    from sparkwheels.index import catalogue, connect, find_release, install_recipe

    home, profile, cpu = Home.find(), profile.lower(), parse_cpu(platform)
    chosen = find_release(home, profile, cpu, release).id if release.strip() else ""
    with catalogue.reading(home) as store:
        earlier = rollback_order(catalogue.known_state(store, profile), cpu)[1:]
    if not (chosen or earlier):
        hint = "`sparkwheels index.releases` lists those that --release can name."
        raise BadInput(f"profile {profile} has no earlier release for {cpu}", hint)
    with connect(home) as index:
        promotion = index.rollback(profile, cpu, chosen)
    if not chosen and earlier and earlier[0] != promotion["release"]:
        console.warn(f"release {earlier[0]} was skipped, because its manifest is damaged")
    recipe = install_recipe(home, find_release(home, profile, cpu, promotion["release"]))
    text = f"Release {promotion['release']} is promoted. On each host, run:"
    return Outcome(promotion, ["\n  ".join([text, *recipe])])


@command("index.verify", dry_run="Only say what is damaged.")
def verify(dry_run: bool = False) -> Outcome:
    """Hash every file on the index, and repair it from this host's wheels and vault."""
    from sparkwheels.cli.views import index as views
    from sparkwheels.workflows.releases.verify_index import verify_index

    return views.verification(verify_index(Home.find(), repair=not dry_run), dry_run)


@command(
    "index.mirror",
    python="Also for hosts with these Pythons, such as 3.11,3.13.",
    upstream="The index to fetch from (default: what uv or pip uses).",
)
def mirror(
    profile: str = DEFAULT_PROFILE,
    release: str = "",
    platform: str = "",
    python: str = "",
    upstream: str = "",
    offline: bool = False,
) -> Outcome:
    """Store a release's locked dependencies, so that hosts install it with no internet."""
    from sparkwheels.index import find_release
    from sparkwheels.sources import Vault
    from sparkwheels.workflows.releases.mirror import mirror

    home = Home.find()
    chosen = find_release(home, profile.lower(), parse_cpu(platform), release)
    others = python.replace(",", " ").split()
    sizes = mirror(Vault(home, upstream or None, offline), chosen, others)
    total = console.size(sum(sizes.values()))
    text = f"The index serves the dependencies of release {chosen.id}: {len(sizes)} files, {total}."
    return Outcome({"release": chosen.id, "files": sizes}, [text])


@command(
    "index.yank",
    file="The file's name on the index.",
    reason="Why; installers show it.",
    undo="Take the yank back.",
)
def yank(
    file: str = "", reason: str = "", undo: bool = False, profile: str = DEFAULT_PROFILE
) -> Outcome:
    """Keep installers from choosing a file, unless they pin its exact version."""
    from sparkwheels.index import connect

    if not file:
        raise BadInput("no file is named", "Give its name with --file.")
    with connect(Home.find()) as index:
        index.yank(profile.lower(), file, reason, undo)
    text = f"{file} is {'no longer ' if undo else ''}yanked."
    return Outcome({"file": file, "yanked": not undo}, [text])
