"""Ed25519 keys, each written as one word, and the signed document that they protect.

A signed document is a header line, `sparkwheels-export-1 PUBLIC_KEY SIGNATURE`, followed by the
very bytes that were signed. It is one file, so a reader never gets one state's signature with
another's content.
"""

import base64
import os
import re

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from sparkwheels.core.home import Home
from sparkwheels.exports.errors import RETRY_HINT, Untrusted
from sparkwheels.util import files
from sparkwheels.util.errors import BadInput

KEY_VARIABLE = "SPARKWHEELS_SIGNING_KEY"
PUBLIC = "ed25519:"
PRIVATE = "ed25519-private:"
HEADER = "sparkwheels-export-1"
_KEY_BYTES = r"[A-Za-z0-9+/]{43}="  # 32 bytes in base64.


class Signer:
    """A private key."""

    def __init__(self, text: str, source: str) -> None:
        """`source` says where the key came from. Errors never quote the key itself."""
        self.private_key = text.strip()
        if not re.fullmatch(PRIVATE + _KEY_BYTES, self.private_key):
            hint = "It is the line that `sparkwheels index.key --private` prints."
            raise BadInput(f"{source} is not a private signing key", hint)
        self._key = Ed25519PrivateKey.from_private_bytes(_decode(self.private_key))
        self.public_key = PUBLIC + _encode(self._key.public_key().public_bytes_raw())

    def sign(self, content: bytes) -> bytes:
        """Return the signed document of `content`."""
        signature = _encode(self._key.sign(content))
        return f"{HEADER} {self.public_key} {signature}\n".encode() + content


def own_signer(home: Home) -> Signer:
    """Return the environment's key, else this home's, which is made on first use."""
    if given := os.environ.get(KEY_VARIABLE, "").strip():
        return Signer(given, KEY_VARIABLE)
    path = home.root / "signing-key"
    with home.exclusive("signing-key", "making the signing key"):
        if not path.exists():
            key = _encode(Ed25519PrivateKey.generate().private_bytes_raw())
            files.write_secret(path, f"{PRIVATE}{key}\n")
    return Signer(files.read_text(path), str(path))


def parse_public_key(text: str, source: str) -> str:
    """Return a public key as `index.key` prints it. `source` says where the user gave it."""
    hint = "Give the line that `sparkwheels index.key` prints on the publisher's machine."
    if PRIVATE in text:
        raise BadInput(f"{source} is a private key, which must stay secret", hint)
    if not re.fullmatch(PUBLIC + _KEY_BYTES, text.strip()):
        raise BadInput(f"{source} is not a public key", hint)
    return text.strip()


def verify(document: bytes, public_key: str, name: str) -> bytes:
    """Return the content of a document that `public_key` has signed. `name` is for errors."""
    header, _, content = document.partition(b"\n")
    match = re.fullmatch(rb"(\S+) (\S+) ([A-Za-z0-9+/]{86}==)", header)
    if not match or not match[1].startswith(b"sparkwheels-export-"):
        raise Untrusted(f"{name} is not signed", "Check the address; nothing unsigned is used.")
    if match[1].decode(errors="replace") != HEADER:
        raise Untrusted(f"{name} is signed in a later format", "Upgrade sparkwheels.")
    if match[2] != public_key.encode():
        hint = "Ask the publisher for their key, by another way than the export itself."
        raise Untrusted(f"{name} is signed with another key than {public_key}", hint)
    key = Ed25519PublicKey.from_public_bytes(_decode(public_key))
    try:
        key.verify(base64.b64decode(match[3]), content)
    except InvalidSignature:
        raise Untrusted(f"{name} was changed or cut off after it was signed", RETRY_HINT) from None
    return content


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _decode(key: str) -> bytes:
    return base64.b64decode(key.partition(":")[2])
