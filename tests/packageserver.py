"""A simple package index on loopback, which pip and uv can use, and which tests can break.

with PackageServer() as index:
    index.add_wheel("greeter", "1.0", requires=["colours>=2"])
    index.add_sdist("hello", "1.0", {"hello.py": "print('hello')\\n"})
    ...  # Use index.url as `upstream_index`, or set the variables in index.env.
"""

import base64
import hashlib
import io
import json
import re
import tarfile
import zipfile
from collections import defaultdict
from html import escape
from importlib.metadata import distribution
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name

from gitserver import Loopback, reply

JSON = "application/vnd.pypi.simple.v1+json"


class PackageServer(Loopback):
    """`faults[path]` lists what goes wrong with its next requests: a status, or "cut"."""

    def __init__(self, login=None, speaks_json=True, lists_hashes=True):
        super().__init__(login)
        self.url = f"{self.root_url}/simple/"
        self.env = {"UV_DEFAULT_INDEX": self.url, "PIP_INDEX_URL": self.url}
        self.speaks_json = speaks_json
        self.lists_hashes = lists_hashes
        self.files = {}  # By path.
        self.pages = defaultdict(dict)  # By project, then by file name.
        self.faults = defaultdict(list)
        self.bytes_sent = 0

    def put(self, path, data):
        """Serve any bytes. Returns their URL."""
        self.files[path] = data
        return self.root_url + quote(path)

    def add(self, name, filename, data, requires_python=None):
        """List any file on a project's page. Returns its name."""
        self.put(f"/files/{filename}", data)
        self.pages[canonicalize_name(name)][filename] = {
            "filename": filename,
            "url": f"../../files/{quote(filename)}",
            "hashes": {"sha256": hashlib.sha256(data).hexdigest()} if self.lists_hashes else {},
            "requires-python": requires_python,
            "size": len(data),
        }
        return filename

    def add_wheel(self, name, version, files=None, requires=(), tag="py3-none-any"):
        stem = _stem(name, version)
        data = wheel(name, version, files, requires, tag)
        return self.add(name, f"{stem}-{tag}.whl", data)

    def add_sdist(self, name, version, files=None, requires=()):
        stem = _stem(name, version)
        files = {"PKG-INFO": _metadata(name, version, requires), **(files or {})}
        data = tarball({f"{stem}/{path}": content for path, content in files.items()})
        return self.add(name, f"{stem}.tar.gz", data)

    def add_installed(self, *names):
        """Offer pure-Python packages of this environment, such as a real `build`."""
        for found in map(distribution, names):
            code = {str(p): p.read_binary() for p in found.files if p.suffix == ".py"}
            needs = [line for line in found.requires or () if "extra" not in line]
            self.add_wheel(found.name, found.version, code, needs)

    def yank(self, name, version):
        for entry in self._release(name, version):
            entry["yanked"] = True

    def remove(self, name, version):
        for entry in self._release(name, version):
            del self.pages[canonicalize_name(name)][entry["filename"]]
            del self.files[f"/files/{entry['filename']}"]

    def _release(self, name, version):
        pattern = re.escape(_stem(name, version)) + r"(-.*\.whl|\.tar\.gz)"
        entries = self.pages[canonicalize_name(name)].values()
        return [entry for entry in entries if re.fullmatch(pattern, entry["filename"])]

    def answer(self, request):
        path = unquote(request.path.partition("?")[0])
        fault = self.faults[path].pop(0) if self.faults[path] else None
        project = path.removeprefix("/simple/").rstrip("/")
        if isinstance(fault, int):
            reply(request, fault)
        elif path in self.files:
            self._send_file(request, self.files[path], cut=fault == "cut")
        elif self.pages.get(project):
            self._send_page(request, project)
        else:
            reply(request, 404)

    def _send_file(self, request, data, cut):
        status, headers = 200, {}
        if asked := re.fullmatch(r"bytes=(\d+)-", request.headers["Range"] or ""):
            start = int(asked[1])
            status = 206 if start < len(data) else 416
            headers["Content-Range"] = f"bytes {start}-{len(data) - 1}/{len(data)}"
            data = data[start:]
        headers["Content-Length"] = len(data)
        data = data[: len(data) // 2] if cut else data
        self.bytes_sent += len(data) * (request.command == "GET")
        reply(request, status, data, headers)

    def _send_page(self, request, project):
        entries = list(self.pages[project].values())
        if self.speaks_json and JSON in (request.headers["Accept"] or ""):
            page = json.dumps({"meta": {"api-version": "1.0"}, "name": project, "files": entries})
            kind = JSON
        else:
            page, kind = "<!DOCTYPE html>\n" + "\n".join(map(_anchor, entries)), "text/html"
        reply(request, 200, page.encode(), {"Content-Type": kind, "Cache-Control": "no-store"})


def tarball(files):
    """A .tar.gz. Each value is text, bytes, or a TarInfo for a link or a device."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as tar:
        for name, content in files.items():
            if isinstance(content, tarfile.TarInfo):
                content.name = name
                tar.addfile(content)
            else:
                entry, data = tarfile.TarInfo(name), _bytes(content)
                entry.size, entry.mode = len(data), 0o755 if data.startswith(b"#!") else 0o644
                tar.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


def wheel(name, version, files=None, requires=(), tag="py3-none-any"):
    """An installable wheel. By default it holds one module, which knows its `__version__`."""
    stem = _stem(name, version)
    info, pure = f"{stem}.dist-info", str(tag.endswith("-any")).lower()
    files = {
        **(files or {f"{stem.partition('-')[0]}.py": f"__version__ = {version!r}\n"}),
        f"{info}/METADATA": _metadata(name, version, requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: {pure}\nTag: {tag}\n",
    }
    record = [_record_line(path, _bytes(content)) for path, content in files.items()]
    files[f"{info}/RECORD"] = "".join(record) + f"{info}/RECORD,,\n"
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, content in files.items():
            archive.writestr(zipfile.ZipInfo(path), content)
    return buffer.getvalue()


def _anchor(entry):
    link = entry["url"] + "".join(f"#{kind}={value}" for kind, value in entry["hashes"].items())
    extra = " data-yanked" if entry.get("yanked") else ""
    if python := entry["requires-python"]:
        extra += f' data-requires-python="{escape(python)}"'
    return f'<a href="{link}"{extra}>{entry["filename"]}</a>'


def _stem(name, version):
    return f"{canonicalize_name(name).replace('-', '_')}-{version}"


def _metadata(name, version, requires):
    lines = ["Metadata-Version: 2.2", f"Name: {name}", f"Version: {version}"]
    return "\n".join([*lines, *(f"Requires-Dist: {line}" for line in requires)]) + "\n"


def _record_line(path, data):
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{path},sha256={digest},{len(data)}\n"


def _bytes(content):
    return content.encode() if isinstance(content, str) else content
