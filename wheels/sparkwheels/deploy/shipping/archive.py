"""Turn the stream of one `save` into a stream for each host, without the layers that it has.

No engine can save part of an image, but each loads an archive that lacks layers it already has.
"""

import hashlib
import json
import re
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import chain
from typing import IO, NamedTuple

from sparkwheels.deploy.hosts.pipes import Upload
from sparkwheels.util.errors import Failure

CHUNK_BYTES = 1 << 20
SMALL_BYTES = 2 << 20  # Members up to this size, such as manifests, are kept in memory.
_OCI = "application/vnd.oci.image"
_COMPRESSIONS = {b"\x1f\x8b": "+gzip", b"\x28\xb5": "+zstd"}

Save = Callable[[], AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True)
class Recipient:
    upload: Upload
    wanted: frozenset[str]  # Digests of uncompressed layers.
    oci: bool  # Docker's containerd store can lack layers only in an OCI layout.


class _Member(NamedTuple):
    name: str
    size: int
    compression: str

    @property
    def digest(self) -> str | None:
        """Return the digest in the member's name. Docker before 25 puts none there."""
        match = re.fullmatch(r"(?:blobs/sha256/)?([0-9a-f]{64})(?:\.tar)?", self.name)
        return f"sha256:{match[1]}" if match else None


def relay(
    save: Save,
    layers: Sequence[str],
    recipients: Sequence[Recipient],
    tag: str,
    top_digest: str | None = None,
) -> None:
    """Write each recipient an archive that loads as `tag`.

    `top_digest` is the image's id in a containerd store, which is the hash of its manifest. Other
    such stores get that very manifest, and so give the image the same id.

    The manifest comes last. So if a member's name does not say which layer it is, a recipient that
    wants only some layers gets it from a second `save`.
    """
    members: dict[str, _Member] = {}
    small: dict[str, bytes] = {}
    sent: dict[str, list[Recipient]] = {}
    wanting_all = [recipient for recipient in recipients if recipient.wanted.issuperset(layers)]

    def wanting(layer: str) -> list[Recipient]:
        return [recipient for recipient in recipients if layer in recipient.wanted]

    with save() as stream:
        for member, chunks in _members(stream):
            members[member.name] = member
            if member.size <= SMALL_BYTES:
                small[member.name] = b"".join(chunks)
                continue
            digest = member.digest
            sent[member.name] = wanting(digest) if digest and digest in layers else wanting_all
            _send(sent[member.name], member.name, member.size, chunks)

    config, stored = _read_manifest(small, members, layers)
    unsent = {
        member.name: [
            recipient for recipient in wanting(layer) if recipient not in sent.get(member.name, ())
        ]
        for layer, member in stored.items()
    }
    for name in unsent.keys() & small.keys():
        _send_file(unsent.pop(name), name, small[name])
    if any(unsent.values()):
        with save() as stream:
            for member, chunks in _members(stream):
                _send(unsent.pop(member.name, []), member.name, member.size, chunks)
        if any(unsent.values()):
            raise Failure("the engine saved the same image differently the second time")

    for recipient in recipients:
        if recipient.oci and top_digest:
            layer_files = {member.name for member in stored.values()}
            index = _original_index(small, layer_files, top_digest, tag)
        elif recipient.oci:
            index = _oci_index(config, [(layer, stored[layer]) for layer in layers], tag)
        else:
            # Podman wants a file for each layer, though it never reads those that it has.
            index = {stored[layer].name: b"" for layer in layers if layer not in recipient.wanted}
            entry = {"Config": "config.json", "RepoTags": [tag]}
            manifest = [{**entry, "Layers": [stored[layer].name for layer in layers]}]
            index |= {"config.json": config, "manifest.json": json.dumps(manifest).encode()}
        for name, data in index.items():
            _send_file([recipient], name, data)
        recipient.upload.write(bytes(2 * tarfile.BLOCKSIZE))


def _members(stream: IO[bytes]) -> Iterator[tuple[_Member, Iterator[bytes]]]:
    """Yield each file of a tar stream. tarfile's stream mode would copy every byte twice."""

    def read(count: int) -> bytes:
        if len(data := stream.read(count)) < count:
            raise Failure("the image's archive ended early")
        return data

    while any(block := read(tarfile.BLOCKSIZE)):
        header = tarfile.TarInfo.frombuf(block, "utf-8", "surrogateescape")
        if header.type == tarfile.XHDTYPE:  # It holds the size of a next file of over 8 GiB.
            size = re.search(rb"\d size=(\d+)\n", read(header.size + _padding(header.size)))
            header = tarfile.TarInfo.frombuf(read(tarfile.BLOCKSIZE), "utf-8", "surrogateescape")
            header.size = int(size[1]) if size else header.size
        chunks = (read(min(CHUNK_BYTES, left)) for left in range(header.size, 0, -CHUNK_BYTES))
        if header.isfile():
            first = next(chunks, b"")
            compression = _COMPRESSIONS.get(first[:2], "") if first[257:262] != b"ustar" else ""
            yield _Member(header.name, header.size, compression), chain([first], chunks)
        for _ in chunks:
            pass
        read(_padding(header.size))


def _padding(size: int) -> int:
    return -size % tarfile.BLOCKSIZE


def _read_manifest(
    small: dict[str, bytes], members: dict[str, _Member], layers: Sequence[str]
) -> tuple[bytes, dict[str, _Member]]:
    """Return the image's config, and the member that holds each layer."""
    for entry in json.loads(small.get("manifest.json", b"[]")):
        config = small.get(entry["Config"], b"{}")
        if json.loads(config).get("rootfs", {}).get("diff_ids") == list(layers):
            # If a layer occurs twice, the archive stores one of the two as a link.
            pairs = zip(layers, entry["Layers"], strict=True)
            stored = {layer: members[name] for layer, name in pairs if name in members}
            if stored.keys() == set(layers):
                return config, stored
    raise Failure("the engine's archive does not hold the image that was asked for")


def _oci_index(config: bytes, layers: Sequence[tuple[str, _Member]], tag: str) -> dict[str, bytes]:
    files: dict[str, bytes] = {}

    def blob(kind: str, data: bytes) -> dict[str, object]:
        digest = hashlib.sha256(data).hexdigest()
        files[f"blobs/sha256/{digest}"] = data
        return {
            "mediaType": f"{_OCI}.{kind}.v1+json",
            "digest": f"sha256:{digest}",
            "size": len(data),
        }

    def document(kind: str, **fields: object) -> bytes:
        header = {"schemaVersion": 2, "mediaType": f"{_OCI}.{kind}.v1+json"}
        return json.dumps(header | fields).encode()

    descriptors = [
        {
            "mediaType": f"{_OCI}.layer.v1.tar{member.compression}",
            "digest": member.digest or layer,
            "size": member.size,
        }
        for layer, member in layers
    ]
    manifest = blob(
        "manifest", document("manifest", config=blob("config", config), layers=descriptors)
    )
    return files | _oci_layout(manifest, tag)


def _original_index(
    small: dict[str, bytes], layer_files: set[str], digest: str, tag: str
) -> dict[str, bytes]:
    """Return the saved manifests, configs and attestations as they are, under another name."""
    tops = json.loads(small["index.json"])["manifests"]
    top = next((descriptor for descriptor in tops if descriptor["digest"] == digest), tops[0])
    blobs = {name: small[name] for name in small.keys() - layer_files if name.startswith("blobs/")}
    return blobs | _oci_layout(top, tag)


def _oci_layout(top: dict[str, object], tag: str) -> dict[str, bytes]:
    named = top | {"annotations": {"io.containerd.image.name": tag}}
    index = {"schemaVersion": 2, "mediaType": f"{_OCI}.index.v1+json", "manifests": [named]}
    layout = b'{"imageLayoutVersion": "1.0.0"}'
    return {"index.json": json.dumps(index).encode(), "oci-layout": layout}


def _send_file(recipients: Sequence[Recipient], name: str, data: bytes) -> None:
    _send(recipients, name, len(data), [data])


def _send(recipients: Sequence[Recipient], name: str, size: int, chunks: Iterable[bytes]) -> None:
    header = tarfile.TarInfo(name)
    header.size = size
    for recipient in recipients:
        recipient.upload.expect(size)
    for chunk in chain([header.tobuf(tarfile.GNU_FORMAT)], chunks, [bytes(_padding(size))]):
        for recipient in recipients:
            recipient.upload.write(chunk)
