"""Every word that is given to Docker or Podman, here or on another host."""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from sparkwheels.core.platforms import PLATFORMS, Cpu
from sparkwheels.util import process, urls
from sparkwheels.util.errors import BadInput, Failure

ENGINES = ("docker", "podman")  # In order of preference.
ANSWER_SECONDS = 20
_SIZE = re.compile(r"([\d.]+)([kMGT]?)B")

Inspection = dict[str, Any]  # As the engine's `inspect` prints it.


class Mount(NamedTuple):
    source: str | Path  # A path on the engine's host, or a volume's name.
    target: str | Path
    mode: str = "ro"  # Or "rw", or the engine's options as a user wrote them.


class Limits(NamedTuple):
    """A container's resource limits. They must not exceed what the engine's user may have."""

    open_files: int
    processes: int
    lock_memory: bool = False  # RDMA pins memory. Only an engine that runs as root can allow that.


@dataclass(frozen=True)
class ContainerSpec:
    """A container to run. By default it has no network, and is removed when it ends."""

    image: str
    argv: Sequence[str]
    name: str = ""
    cpu: Cpu | None = None
    user: str = ""
    workdir: str = ""
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)  # Variables to keep out of `ps`.
    labels: Mapping[str, str] = field(default_factory=dict)
    use_entrypoint: bool = False  # Pass `argv` to the image's entry point.
    network: bool = False  # The host's own.
    proxy: bool = True  # Podman copies the host's proxy variables. For Docker, see proxy.py.
    host_ipc: bool = False
    gpu: bool = False
    rdma: bool = False
    memory: int | None = None
    limits: Limits | None = None
    stdin: bool = False
    tty: bool = False
    detach: bool = False  # The command only creates it. `EngineClient.start` then runs it.
    keep: bool = False  # Leave it when it ends, for its log or to commit it.
    restart: bool = False  # After a failure or a reboot. It needs `keep`.
    log_bytes: int | None = None  # The most that the engine keeps of its output; 0 keeps none.

    @property
    def client_env(self) -> dict[str, str]:
        """The variables that the command only names. Run it with these in its environment."""
        return {**urls.with_passwords(self.env), **self.secrets}


@dataclass(frozen=True)
class EngineClient:
    """Docker or Podman on one host.

    A method named `..._command` returns the words to run on that host. The others run them, and
    raise `process.CommandFailed`.
    """

    program: str
    on_host: Callable[[Sequence[str]], list[str]] = list  # Wraps a command, for example in SSH.
    store: str = ""  # If known. It tells Podman apart when that is installed as `docker`.
    timeout: float | None = None

    @property
    def is_podman(self) -> bool:
        return (self.store or self.program) == "podman"

    def _command(self, *words: str | Path) -> list[str]:
        return [self.program, *map(str, words)]

    def _ask(self, *words: str | Path) -> str:
        return self._run(self._command(*words))

    def _run(self, command: Sequence[str], **options: Any) -> str:
        try:
            return process.run(self.on_host(command), timeout=self.timeout, **options)
        except process.CommandFailed as error:
            raise process.CommandFailed(command, error.status, error.output, error.stdout) from None

    def _inspect(self, kind: str, names: Iterable[str]) -> list[Inspection]:
        if not (unique := sorted(set(names))):
            return []
        try:
            printed = self._ask(kind, "inspect", *unique)
        except process.CommandFailed as error:
            # A name that does not exist makes the command fail, but the others are still printed.
            if not (printed := error.stdout).rstrip().endswith("]"):
                raise
        # A remote shell's start-up files may have printed something first.
        return list(json.loads(re.split(r"(?m)^(?=\[\]?$)", printed)[-1]))

    # The engine itself.

    def version_command(self) -> list[str]:
        return self._command("version")

    def info_command(self) -> list[str]:
        return self._command("info", "--format", "{{json .}}")

    def problem(self) -> str | None:
        """Say why this machine's engine cannot be used, or return None if it answers."""
        if not shutil.which(self.program):
            return f"{self.program} is not installed"
        try:
            process.run(self.version_command(), timeout=ANSWER_SECONDS)
        except process.CommandFailed as error:
            lines = (line for line in error.output.splitlines() if not line.startswith("WARN"))
            return f"{self.program}: {next(lines, f'exit status {error.status}')}"
        return None

    @cache  # noqa: B019 (there are only two local clients)
    def is_rootless(self) -> bool:
        """Say whether a container's root is the user who runs the engine."""
        if self.is_podman:
            return os.getuid() != 0
        return "rootless" in self._ask("info", "--format", "{{.SecurityOptions}}")

    # Images.

    def inspect_image(self, name: str) -> Inspection | None:
        """Describe an image, or return None if the engine lacks it."""
        return next(iter(self._inspect("image", [name])), None)

    def images(self, *, label: str = "", intermediate: bool = False) -> list[Inspection]:
        """Describe every image, or those that have a label."""
        flags = [f"--filter=label={label}"] if label else []
        flags += ["--all"] if intermediate else []
        listing = self._ask("images", "--quiet", *flags)
        return self._inspect("image", re.findall(r"(?m)^[0-9a-f]{12,}$", listing))

    def pull(self, reference: str, cpu: Cpu) -> None:
        self._ask("pull", "--quiet", f"--platform={PLATFORMS[cpu]}", reference)

    def tag(self, image: str, tag: str) -> None:
        self._ask("tag", image, tag)

    def remove_image(self, tag: str, *, keep_parents: bool = False) -> None:
        self._ask("rmi", *(["--no-prune"] if keep_parents else []), tag)

    def save_command(self, image: str) -> list[str]:
        """Return the command that writes an image's archive to stdout."""
        return self._command("save", image)

    def load_command(self) -> list[str]:
        """Return the command that reads an image's archive from stdin."""
        return self._command("load", "--quiet")

    def save(self, tags: Sequence[str], archive: Path) -> None:
        flags = ["--multi-image-archive"] if self.is_podman else []
        self._ask("save", *flags, "--output", archive, *tags)

    def load(self, archive: Path) -> None:
        self._ask("load", "--quiet", "--input", archive)

    def commit(self, container: str, tag: str, workdir: str = "") -> None:
        """Make an image of a container. It starts a shell, in `workdir` if one is given."""
        changes = ['CMD ["bash"]', *([f"WORKDIR {workdir}"] if workdir else [])]
        self._ask("commit", *(f"--change={change}" for change in changes), container, tag)

    def check_layers(self, image: str) -> None:
        """Fail unless the engine can assemble the image's layers. Nothing in it is run."""
        created = self._ask("create", "--pull=never", "--network=none", image, "true")
        self._ask("rm", "--volumes", created.split()[-1])

    # Containers.

    def run_command(self, spec: ContainerSpec) -> list[str]:
        """Return the command that runs a container. It needs `spec.client_env`."""
        podman, hidden = self.is_podman, spec.client_env
        switches = {
            "--rm": not spec.keep,
            "--interactive": spec.stdin,
            "--tty": spec.tty,
            "--entrypoint=": not spec.use_entrypoint,
            "--ipc=host": spec.host_ipc,
            "--http-proxy=false": podman and not spec.proxy,
            "--device=nvidia.com/gpu=all" if podman else "--gpus=all": spec.gpu,
            "--device=/dev/infiniband": spec.rdma,
            "--cap-add=IPC_LOCK": spec.rdma,
            # At boot, Podman starts only `always` containers, through podman-restart.service.
            "--restart=always" if podman else "--restart=unless-stopped": spec.restart,
        }
        options = {
            "name": spec.name,
            "pull": "never",
            "platform": spec.cpu and PLATFORMS[spec.cpu],
            "network": "host" if spec.network else "none",
            "security-opt": "label=disable",  # SELinux would otherwise hide the mounts.
            "user": spec.user,
            "workdir": spec.workdir,
            "memory": spec.memory,
            "memory-swap": spec.memory,
        }
        return self._command(
            "create" if spec.detach else "run",
            *(flag for flag, is_set in switches.items() if is_set),
            *(f"--{name}={value}" for name, value in options.items() if value),
            *self._limit_flags(spec.limits),
            *self._log_flags(spec.log_bytes),
            *map(_volume_flag, spec.mounts),
            *(f"--label={name}={value}" for name, value in spec.labels.items()),
            *(f"--env={name}={value}" for name, value in spec.env.items() if name not in hidden),
            *(f"--env={name}" for name in hidden),
            spec.image,
            *spec.argv,
        )

    def _limit_flags(self, limits: Limits | None) -> list[str]:
        if limits is None:
            return []
        values = {"nofile": limits.open_files}
        # Given one limit, Podman ignores its configured ones, and asks for more than it may get.
        if self.is_podman:
            values["nproc"] = limits.processes
        if limits.lock_memory:
            values["memlock"] = -1
        return [f"--ulimit={name}={value}:{value}" for name, value in values.items()]

    def _log_flags(self, most: int | None) -> list[str]:
        if most is None:
            return []
        if most == 0:
            return ["--log-driver=none"]
        if self.is_podman:
            return ["--log-driver=k8s-file", f"--log-opt=max-size={most}"]
        # With two files, the latest lines survive a rotation.
        return ["--log-driver=json-file", f"--log-opt=max-size={most // 2}", "--log-opt=max-file=2"]

    def run(self, spec: ContainerSpec, stdin: str = "") -> str:
        """Run a container, and return its stdout. SSH does not carry `spec.client_env`."""
        return self._run(self.run_command(spec), env=spec.client_env, stdin=stdin)

    def start(self, container: str) -> None:
        """Run a container that has been created, in the background."""
        self._ask("start", container)

    def containers(self, label: str) -> list[Inspection]:
        """Describe the containers that have a label (NAME or NAME=VALUE), running or not."""
        listing = self._ask("ps", "--all", "--quiet", f"--filter=label={label}")
        return self._inspect("container", re.findall(r"(?m)^[0-9a-f]{12,}$", listing))

    def logs_command(self, container: str, lines: int | None, *, follow: bool = False) -> list[str]:
        """Return the command that prints the last `lines` of a container's log, or all of it."""
        flags = [*(["--follow"] if follow else []), *([f"--tail={lines}"] if lines else [])]
        return self._command("logs", *flags, container)

    def exec_command(self, container: str, argv: Sequence[str]) -> list[str]:
        """Return the command that runs `argv` in a running container, with stdin."""
        return self._command("exec", "--interactive", container, *argv)

    def stop_command(self, container: str, seconds: int) -> list[str]:
        return self._command("stop", "-t", str(seconds), container)

    def stop(self, container: str, seconds: int) -> None:
        """Ask a container to end, and kill it after `seconds`."""
        self._run(self.stop_command(container, seconds))

    def remove_command(self, container: str) -> list[str]:
        return self._command("rm", "--force", container)

    def remove(self, container: str) -> None:
        self._run(self.remove_command(container))

    # Volumes.

    def volumes(self, prefix: str) -> list[str]:
        """List the volumes whose names start with `prefix`."""
        names = self._ask("volume", "ls", "--quiet").split()
        return sorted(name for name in names if name.startswith(prefix))

    def remove_volume(self, name: str) -> None:
        self._ask("volume", "rm", name)

    def volume_bytes(self, prefix: str) -> int:
        """Add up the sizes of this machine's volumes whose names start with `prefix`."""
        if not (names := self.volumes(prefix)):
            return 0
        if self.is_podman:  # Its `system df` fails if any container is removed meanwhile.
            folders = [volume["Mountpoint"] for volume in self._inspect("volume", names)]
            as_owner = self._command("unshare") if self.is_rootless() else []
            sizes = self._run([*as_owner, "du", "--summarize", "--bytes", "--total", *folders])
            return int(sizes.split()[-2])
        # Only root can read Docker's volumes, so ask the daemon.
        usage = self._ask("system", "df", "--verbose", "--format={{json .Volumes}}")
        return sum(_parse_size(row["Size"]) for row in json.loads(usage) if row["Name"] in names)


def installed_engines() -> list[EngineClient]:
    """Return this machine's engines, whether or not they answer."""
    return [EngineClient(program) for program in ENGINES if shutil.which(program)]


def _volume_flag(mount: Mount) -> str:
    if ":" in str(mount.source):
        raise BadInput(f"a container cannot mount {mount.source}", "Use a path without a colon.")
    return f"--volume={mount.source}:{mount.target}:{mount.mode}"


def _parse_size(text: str) -> int:
    if not (size := _SIZE.fullmatch(text)):
        raise Failure(f"Docker gives a volume's size as {text!r}")
    return round(float(size[1]) * 1e3 ** " kMGT".index(size[2] or " "))
