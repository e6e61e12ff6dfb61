"""Real git repositories, served over HTTP on loopback by `git http-backend`.

with GitServer(tmp_path / "forge") as forge:
    hello = forge.repository("team/hello", {"hello.py": "print('hello')\\n"})
    hello.tag("v1.0")
    ...  # Use hello.url, then hello.rewrite(...) or hello.delete().
"""

import base64
import gzip
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from support import git


class Loopback:
    """An HTTP server on a free port. With a `login` of (user, password), it demands that."""

    def __init__(self, login=None):
        self.login = login
        self.requests = []  # The path of each one that was let in.
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                if server.login and self.headers["Authorization"] != _basic(*server.login):
                    reply(self, 401, headers={"WWW-Authenticate": 'Basic realm="tests"'})
                else:
                    server.requests.append(self.path)
                    server.answer(self)

            do_HEAD = do_POST = do_GET

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.root_url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, request):
        raise NotImplementedError

    def with_login(self, url):
        return url.replace("://", "://{}:{}@".format(*self.login), 1)

    def stop(self):
        self._http.shutdown()
        self._http.server_close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


def reply(request, status, body=b"", headers=None):
    request.send_response(status)
    for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
        request.send_header(name, str(value))
    request.end_headers()
    if request.command != "HEAD":
        request.wfile.write(body)


def _basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def write_files(directory, files):
    """Each value is text or bytes, or None to delete the file."""
    for name, content in files.items():
        path = Path(directory, name)
        if content is None:
            path.unlink()
        else:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(directory)


def read_files(directory):
    """A tree as a build sees it: each file's bytes, each link's target, and * after programs."""
    found = {}
    for path in Path(directory).rglob("*"):
        name = str(path.relative_to(directory))
        if ".git" in name.split("/"):
            continue
        if path.is_symlink():
            found[name] = path.readlink()
        elif path.is_file():
            found[name + "*" * bool(path.stat().st_mode & 0o100)] = path.read_bytes()
    return found


class GitServer(Loopback):
    """An `old` server speaks git's first protocol, and serves only what a ref points at."""

    def __init__(self, directory, login=None, old=False):
        super().__init__(login)
        self.directory = Path(directory)
        self.old = old

    def repository(self, name, files=None):
        repository = Repository(self.directory / f"{name}.git", f"{self.root_url}/{name}.git")
        if files:
            repository.commit(files)
        return repository

    def answer(self, request):
        path, _, query = request.path.partition("?")
        body = request.rfile.read(int(request.headers["Content-Length"] or 0))
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.directory),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": "" if self.old else request.headers["Git-Protocol"] or "",
            # A forge answers with or without the suffix.
            "PATH_INFO": re.sub(r"(\.git)?/(info/refs|git-upload-pack)$", r".git/\2", path),
            "QUERY_STRING": query,
            "REQUEST_METHOD": request.command,
            "CONTENT_TYPE": request.headers["Content-Type"] or "",
        }
        if request.headers["Content-Encoding"] == "gzip":
            body = gzip.decompress(body)
        settings = ["-c", f"uploadpack.allowFilter={not self.old}"]
        argv = ["git", *settings, "http-backend"]
        output = subprocess.run(argv, env=env, input=body, capture_output=True).stdout
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        reply(request, int(headers.pop("Status", "200")[:3]), body, headers)


class Repository:
    """What is committed in the work tree at `path` is served at `url` at once."""

    def __init__(self, path, url):
        self.path = path
        self.url = url
        path.mkdir(parents=True)
        self.git("init", "--quiet", "--template=", "--initial-branch=main")

    def git(self, *words):
        return git(self.path, "-c", "commit.gpgSign=false", "-c", "core.autocrlf=false", *words)

    @property
    def head(self):
        return self.git("rev-parse", "HEAD")

    def commit(self, files=None, message="Change files", *options):
        """Commit `files` (see write_files) and whatever else has changed in the work tree."""
        write_files(self.path, files or {})
        self.git("add", "--all", "--force")
        self.git("commit", "--quiet", "--allow-empty", "--message", message, *options)
        return self.head

    def tag(self, name, commit="HEAD"):
        """Make an annotated tag, or move it."""
        self.git("tag", "--force", "--annotate", "--message", name, name, commit)

    def rewrite(self, files):
        """Force-push: replace the last commit, and forget it unless another ref leads to it."""
        commit = self.commit(files, "Rewritten", "--amend")
        self.collect_garbage()
        return commit

    def collect_garbage(self):
        self.git("reflog", "expire", "--expire=now", "--all")
        self.git("gc", "--quiet", "--prune=now")

    def delete(self):
        shutil.rmtree(self.path)

    def add_submodule(self, path, other, url=None):
        """Commit `other`'s head as a submodule."""
        for key, value in (("path", path), ("url", url or other.url)):
            self.git("config", "--file=.gitmodules", f"submodule.{path}.{key}", value)
        (self.path / path).mkdir(parents=True, exist_ok=True)
        self.git("update-index", "--add", "--cacheinfo", f"160000,{other.head},{path}")
        return self.commit(message=f"Add {path}")

    def pull_request(self, number, *changes, title="Fix a fault", base="main"):
        """Open one, as GitHub does, with a commit for each of `changes`. Returns its page's URL."""
        self.git("checkout", "--quiet", "--detach", base)
        for files in changes:
            self.commit(files, title)
        self.git("update-ref", f"refs/pull/{number}/head", "HEAD")
        self.git("checkout", "--quiet", "main")
        return f"{self.url.removesuffix('.git')}/pull/{number}"
