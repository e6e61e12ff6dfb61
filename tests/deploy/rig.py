"""A cluster on one machine: real engines with stores of their own, each behind a real sshd."""

import hashlib
import io
import json
import os
import platform
import shutil
import subprocess
import tarfile
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from support import free_port, need

SSHD = "/usr/sbin/sshd"
NO_DOCKER = {"DOCKER_HOST": "unix:///nonexistent"}
# Stands in for vLLM, which needs a GPU: a worker calls the head, and each waits to be stopped.
VLLM = b"""#!/bin/sh
trap 'echo stopped; exit' TERM
for word; do [ "$last" = --master-addr ] && head=$word; last=$word; done
if [ "$last" = --headless ]; then
    until echo "joined by $VLLM_HOST_IP on $GLOO_SOCKET_IFNAME" | nc $head 29501; do sleep 0.2; done
elif [ "$head" ]; then
    sleep 120 | nc -l -p 29501 &
else
    echo serving alone
fi
sleep 120 & wait
"""


def wait_until(condition, what):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)


def tar_of(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            info = tarfile.TarInfo(name)
            info.mode = 0o755
            if isinstance(content, str):
                info.type, info.linkname, content = tarfile.SYMTYPE, content, b""
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def shell_layer():
    need(shutil.which("busybox"), "busybox-static")
    names = ("sh", "cat", "sleep", "nc", "true", "find", "chown")
    links = {f"bin/{name}": "busybox" for name in names}
    busybox = Path(shutil.which("busybox")).read_bytes()
    return tar_of({"bin/busybox": busybox, "bin/vllm": VLLM, **links})


def data_layer(name, size):
    """One that does not compress, and that no store has seen."""
    return tar_of({name: os.urandom(size)})


def unique(name):
    return f"localhost/tests/{name}:{os.urandom(4).hex()}"


def program(directory, name, script):
    """Put a shell script in `directory`, and return variables with that first on the path."""
    directory.mkdir(exist_ok=True)
    (directory / name).write_text(f"#!/bin/sh\n{script}\n")
    (directory / name).chmod(0o755)
    return {"PATH": f"{directory}:{os.environ['PATH']}"}


def nvidia_smi(directory, driver="580.95.05", processes=""):
    """Stands in for a Spark's, in the form that it prints with --format=csv,noheader,nounits."""
    script = f"""case $1 in
    --query-gpu=driver_version,compute_cap,name) echo '{driver}, 12.1, NVIDIA GB10';;
    --query-compute-apps=pid,used_memory) printf '{processes}';;
    *) exit 2;;
    esac"""
    return program(directory, "nvidia-smi", script)


@dataclass
class Store:
    program: str
    env: dict

    def __call__(self, *words, stdin=b""):
        argv = [self.program, *words]
        done = subprocess.run(argv, env=os.environ | self.env, input=stdin, capture_output=True)
        assert done.returncode == 0, done.stderr.decode()
        return done.stdout

    def add(self, tags, layers, labels=None, cpu=None):
        digests = [f"sha256:{hashlib.sha256(layer).hexdigest()}" for layer in layers]
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[cpu or platform.machine()],
            "os": "linux",
            "created": "2020-01-01T00:00:00Z",
            "config": {"Env": ["PATH=/bin"], "Labels": labels or {}},
            "rootfs": {"type": "layers", "diff_ids": digests},
            "history": [{"created": "2020-01-01T00:00:00Z"} for _ in layers],
        }
        files = {f"{digest[7:]}.tar": layer for digest, layer in zip(digests, layers, strict=True)}
        names = [f"{digest[7:]}.tar" for digest in digests]
        manifest = [{"Config": "config.json", "RepoTags": tags, "Layers": names}]
        documents = {"config.json": config, "manifest.json": manifest}
        files |= {name: json.dumps(document).encode() for name, document in documents.items()}
        self("load", stdin=tar_of(files))

    def containers(self):
        return self("ps", "--all", "--format", "{{.Names}}").decode().split()


class Rig:
    def __init__(self, root, stack):
        self.root, self.stack, self.stores = root, stack, {}
        for key in ("host", "user"):
            subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", root / key], check=True)
        (root / "known").write_text(f"rig {(root / 'host.pub').read_text()}")
        self.config = root / "ssh_config"
        self.config.write_text(
            f"IdentityFile {root}/user\nIdentitiesOnly yes\nIdentityAgent none\n"
            f"UserKnownHostsFile {root}/known\nHostKeyAlias rig\nUpdateHostKeys no\n"
            "KexAlgorithms curve25519-sha256\n"
        )
        self.env = {"SPARKWHEELS_SSH": f"ssh -F {self.config}", "HF_HOME": str(root / "models")}
        Path("/run/sshd").mkdir(exist_ok=True)

    def start(self, argv, log):
        with log.open("w") as file:
            process = self.stack.enter_context(subprocess.Popen(argv, stdout=file, stderr=file))
        self.stack.callback(process.terminate)
        return process

    def store(self, name):
        """`name` starts with its kind: podman, classic or containerd."""
        if name not in self.stores:
            (directory := self.root / name).mkdir(exist_ok=True)
            make = self._podman if name.startswith("podman") else self._docker
            self.stores[name] = make(directory)
        return self.stores[name]

    def _podman(self, directory):
        need(shutil.which("podman"), "podman")
        (directory / "storage.conf").write_text(
            f'[storage]\ndriver = "overlay"\ngraphroot = "{directory}/data"\n'
            f'runroot = "{directory}/run"\n[storage.options.overlay]\nskip_mount_home = "true"\n'
        )
        env = {key: value for key, value in os.environ.items() if key == "CONTAINERS_CONF"}
        env["CONTAINERS_STORAGE_CONF"] = str(directory / "storage.conf")
        store = Store("podman", env | NO_DOCKER)
        self.stack.callback(store, "rm", "--all", "--force")
        return store

    def _docker(self, directory):
        need(shutil.which("dockerd") and shutil.which("docker"), "dockerd")
        version = subprocess.check_output(["dockerd", "--version"], text=True).split()[2]
        containerd = directory.name.startswith("containerd")
        need(not containerd or int(version.partition(".")[0]) >= 26, "dockerd 26, for its store")
        settings = {
            "data-root": f"{directory}/data",
            "exec-root": f"{directory}/run",
            "pidfile": f"{directory}/pid",
            "hosts": [f"unix://{directory}/socket"],
            "containerd-namespace": f"{self.root.name}-{directory.name}".replace("_", "0"),
            "iptables": False,
            "bridge": "none",
            "features": {"containerd-snapshotter": containerd},
        }
        (directory / "daemon.json").write_text(json.dumps(settings))
        argv = [
            "unshare",
            "--net",
            "--mount",
            "dockerd",
            "--config-file",
            directory / "daemon.json",
        ]
        daemon = self.start(argv, log := directory / "log")
        wait_until(lambda: "API listen" in log.read_text() or daemon.poll() is not None, "dockerd")
        assert daemon.poll() is None, log.read_text()
        return Store("docker", {"DOCKER_HOST": settings["hosts"][0]})

    def host(self, name, store=None, *, env=None, namespace=None):
        """Make `ssh NAME` reach `store`: on loopback, or in the namespace of that process."""
        if f"Host {name}\n" in self.config.read_text():
            return name
        home = self.root / f"{name}-home"
        variables = {"HOME": home, "PATH": os.environ["PATH"]}
        variables |= self.store(store or name).env | (env or {})
        home.mkdir()
        (home / "sshd_config").write_text(
            f"HostKey {self.root}/host\nAuthorizedKeysFile {self.root}/user.pub\nStrictModes no\n"
            "PidFile none\nPermitUserRC no\nPasswordAuthentication no\nLogLevel INFO\n"
            "KbdInteractiveAuthentication no\nListenAddress 127.0.0.1\n"
            f"SetEnv {' '.join(f'{key}={value}' for key, value in variables.items())}\n"
        )
        sshd = f"{SSHD} -f {home}/sshd_config -E {home}/log"
        if namespace:
            route = f"ProxyCommand nsenter --net --target {namespace} {sshd} -i"
        else:
            port = free_port()
            self.start([*sshd.split(), "-D", "-p", str(port)], home / "log")
            wait_until(lambda: "listening" in (home / "log").read_text(), "sshd")
            route = f"HostName 127.0.0.1\nPort {port}"
        self.alias(name, route)
        return name

    def alias(self, name, route):
        with self.config.open("a") as config:
            config.write(f"Host {name}\n{route}\n")

    @cached_property
    def cabled_namespaces(self):
        """Two process ids, whose network namespaces are joined by fast0 and fast1."""
        need(shutil.which("ip"), "iproute2")
        pids = []
        for end in (0, 1):
            log = self.root / f"namespace{end}"
            pids.append(
                self.start(["unshare", "--net", "sh", "-c", "echo; exec sleep 1d"], log).pid
            )
            wait_until(log.read_text, "a namespace")
        cable = f"link add fast0 type veth peer name fast1 netns {pids[1]}\n"
        for end, pid in enumerate(pids):
            script = f"addr add 192.0.2.{end + 1}/24 dev fast{end}\nlink set fast{end} up\n"
            script += "link set lo up\n"
            argv = ["nsenter", "--net", "--target", str(pid), "ip", "-batch", "-"]
            subprocess.run(argv, input=script if end else cable + script, text=True, check=True)
        for pid in pids:  # The kernel may take a second to notice the cable.
            argv = ["nsenter", "--net", "--target", str(pid), "ip", "link"]
            wait_until(lambda argv=argv: b"state UP" in subprocess.check_output(argv), "the link")
        return pids

    def pair(self):
        """Two hosts at the ends of a cable, each with a Podman store of its name."""
        names = ("podman-left", "podman-right")
        ends = zip(names, self.cabled_namespaces, strict=True)
        return [self.host(name, namespace=pid) for name, pid in ends]


@contextmanager
def open_rig():
    need(os.geteuid() == 0, "root, to start sshd and engines")
    need(Path(SSHD).exists(), "openssh-server")
    # Not under pytest's directory: a socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="rig") as root, ExitStack() as stack:
        yield Rig(Path(root), stack)
