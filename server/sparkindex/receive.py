"""Stream a request's body into the store, in one pass and in little memory."""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus
from typing import Any

from pypiserver.bottle_wrapper import request
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from sparkindex.disk import Incoming
from sparkindex.distribution import MAX_METADATA_BYTES, require_identity
from sparkindex.errors import Refused
from sparkindex.names import parse_filename
from sparkindex.settings import IndexSettings

CHUNK_BYTES = 1 << 20
SPARE_DISK_BYTES = 16 << 20  # Left free, so that a full store can still roll back and prune.
_OTHER_DIGESTS: dict[str, Callable[[], Any]] = {
    "blake2_256_digest": partial(hashlib.blake2b, digest_size=32),
    "md5_digest": partial(hashlib.md5, usedforsecurity=False),
}


def body(settings: IndexSettings, limit: int | None = None) -> Iterator[bytes]:
    """Yield the request's body in chunks. One that cannot fit is refused before it is read."""
    environ, limit = request.environ, limit or settings.max_bytes
    if not environ.get("CONTENT_LENGTH", "").isdecimal():
        raise Refused("the request needs a Content-Length", HTTPStatus.LENGTH_REQUIRED)
    length = int(environ["CONTENT_LENGTH"])
    if length > limit:
        message = f"{length} bytes is more than this index's limit of {limit}"
        raise Refused(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    if length > CHUNK_BYTES and length + SPARE_DISK_BYTES > shutil.disk_usage(settings.store).free:
        message = f"the index's disk has no room for {length} bytes; run wheels.prune there"
        raise Refused(message, HTTPStatus.INSUFFICIENT_STORAGE)
    while length:
        try:
            chunk = environ["wsgi.input"].read(min(length, CHUNK_BYTES))
        except OSError:
            chunk = b""
        if not chunk:
            raise Refused(f"the request ended {length} bytes early")
        length -= len(chunk)
        yield chunk


@dataclass
class Form:
    """An upload in the form that twine sends, with its file already in `incoming`."""

    incoming: Incoming
    filename: str = ""
    fields: dict[str, str] = field(default_factory=dict)

    def verify(self) -> None:
        """Check the file against the name, version and digest in the form."""
        name, version = parse_filename(self.filename)
        declared = self.fields.get("name", name), self.fields.get("version", str(version))
        require_identity(self.filename, *declared, "the upload's form")
        if self.fields.get("sha256_digest"):
            require_digest(self.filename, self.fields["sha256_digest"], self.incoming.sha256)
            return
        self.incoming.sync()
        for key, algorithm in _OTHER_DIGESTS.items():
            if self.fields.get(key):
                with self.incoming.path.open("rb") as file:
                    found = hashlib.file_digest(file, algorithm).hexdigest()
                require_digest(self.filename, self.fields[key], found)


def require_digest(filename: str, expected: str, found: str) -> None:
    if expected.lower() != found:
        raise Refused(f"{filename} arrived with digest {found}, not {expected:.128}")


def read_form(settings: IndexSettings, incoming: Incoming) -> Form:
    """Parse the request's form, and write its file to `incoming`."""
    kind, options = parse_options_header(request.environ.get("CONTENT_TYPE", ""))
    if kind != b"multipart/form-data" or not options.get(b"boundary"):
        raise Refused("an upload is multipart/form-data, as twine sends it")
    reader = _FormReader(Form(incoming))
    try:
        parser = MultipartParser(
            options[b"boundary"],
            {
                "on_header_field": reader.on_text,
                "on_header_value": reader.on_text,
                "on_header_end": reader.on_header_end,
                "on_headers_finished": reader.on_headers_finished,
                "on_part_data": reader.on_data,
                "on_part_end": reader.on_part_end,
                "on_end": reader.on_end,
            },
        )
        for chunk in body(settings):
            parser.write(chunk)
    except FormParserError as error:
        raise Refused(f"the upload's form is malformed: {error}") from error
    if not reader.complete:
        raise Refused("the upload's form is cut short")
    return reader.form


class _FormReader:
    """The parser's callbacks. They write the file to disk, and collect all else as text."""

    def __init__(self, form: Form) -> None:
        self.form = form
        self.complete = False
        self._text = bytearray()
        self._text_bytes = 0
        self._part: dict[bytes, bytes] = {}
        self._in_file = False

    def on_text(self, data: bytes, start: int, end: int) -> None:
        self._text_bytes += end - start
        if self._text_bytes > MAX_METADATA_BYTES:
            message = f"the upload's form has more than {MAX_METADATA_BYTES >> 20} MiB of text"
            raise Refused(message, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        self._text += data[start:end]

    def on_header_end(self) -> None:
        wanted = b"content-disposition"  # The text is now a header's name, and then its value.
        if self._text.lower().startswith(wanted):
            self._part = parse_options_header(bytes(self._text[len(wanted) :]))[1]
        self._text.clear()

    def on_headers_finished(self) -> None:
        self._in_file = self._part.get(b"name") == b"content"
        if self._in_file:
            if self.form.filename:
                raise Refused("an upload has one file")
            self.form.filename = self._part.get(b"filename", b"").decode(errors="replace")
            parse_filename(self.form.filename)

    def on_data(self, data: bytes, start: int, end: int) -> None:
        if self._in_file:
            self.form.incoming.write(memoryview(data)[start:end])
        else:
            self.on_text(data, start, end)

    def on_part_end(self) -> None:
        if not self._in_file:
            name = self._part.get(b"name", b"").decode(errors="replace")
            self.form.fields[name] = self._text.decode(errors="replace")
        self._text.clear()
        self._part = {}

    def on_end(self) -> None:
        self.complete = True
