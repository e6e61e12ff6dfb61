"""Write what `docker save` would, with only some of an image's layers.

Docker's classic store copies a whole image to a temporary folder before it saves one byte. This
reads the store, mounted read-only at /store, and puts each layer's tar together as Docker does:
from its files, and the headers that tar-split has kept. The loading engine checks the digests.
"""

import base64
import gzip
import hashlib
import json
import os
import shutil
import sys
import tarfile
from collections.abc import Sequence
from pathlib import Path

DATABASE, FILES = Path("/store/image/overlay2"), Path("/store/overlay2")
FILE_ENTRY = 1  # tar-split's other kind of entry holds raw bytes.

Piece = bytes | Path


def pieces_of(chain_id: str) -> list[Piece]:
    """Return the headers and files that make up a layer's tar, in order."""
    layer = DATABASE / "layerdb" / chain_id.replace(":", "/")
    folder = FILES / (layer / "cache-id").read_text() / "diff"
    pieces: list[Piece] = []
    with gzip.open(layer / "tar-split.json.gz") as listing:
        for entry in map(json.loads, listing):
            if entry["type"] != FILE_ENTRY:
                pieces.append(base64.b64decode(entry["payload"] or ""))
            elif entry.get("size"):
                name = entry.get("name") or os.fsdecode(base64.b64decode(entry["name_raw"]))
                pieces.append(folder / name.lstrip("/"))
    return pieces


def write_member(name: str, pieces: Sequence[Piece]) -> None:
    out, header = sys.stdout.buffer, tarfile.TarInfo(name)
    header.size = sum(len(p) if isinstance(p, bytes) else p.stat().st_size for p in pieces)
    out.write(header.tobuf(tarfile.GNU_FORMAT))
    for piece in pieces:
        if isinstance(piece, bytes):
            out.write(piece)
        else:
            with piece.open("rb") as file:
                shutil.copyfileobj(file, out, 1 << 20)
    out.write(bytes(-header.size % tarfile.BLOCKSIZE))


def save(image_id: str, wanted: Sequence[str]) -> None:
    config = (DATABASE / "imagedb/content" / image_id.replace(":", "/")).read_bytes()
    names, chain_id = [], ""
    for digest in json.loads(config)["rootfs"]["diff_ids"]:
        chained = hashlib.sha256(f"{chain_id} {digest}".encode()).hexdigest()
        chain_id = f"sha256:{chained}" if chain_id else digest
        names.append(f"{digest.removeprefix('sha256:')}.tar")
        write_member(names[-1], pieces_of(chain_id) if digest in wanted else [])
    write_member("config.json", [config])
    manifest = [{"Config": "config.json", "Layers": names}]
    write_member("manifest.json", [json.dumps(manifest).encode()])
    sys.stdout.buffer.write(bytes(2 * tarfile.BLOCKSIZE))
