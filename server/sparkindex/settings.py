"""How one server runs, and who may use it."""

import hmac
from dataclasses import dataclass, field

API_VERSION = 1
USER = "__token__"
DEFAULT_MAX_BYTES = 16 * 10**9
SETTINGS_VARIABLE = "SPARKINDEX_SETTINGS"
_READ_PREFIX = "read-"


@dataclass(frozen=True)
class IndexSettings:
    store: str
    token: str = field(repr=False)
    upstream: str | None = None  # Where names that are not ours are redirected.
    private: bool = False  # Whether reading needs a token too.
    max_bytes: int = DEFAULT_MAX_BYTES
    tls_cert: str | None = None
    tls_key: str | None = None
    stall_seconds: int = 60  # How long a client may send or read nothing.

    def may_write(self, token: str) -> bool:
        return hmac.compare_digest(token.encode(), self.token.encode())

    def may_read(self, token: str) -> bool:
        reader = read_token(self.token)
        return self.may_write(token) or hmac.compare_digest(token.encode(), reader.encode())


def read_token(token: str) -> str:
    """Derive the read-only token. The upload token cannot be recovered from it."""
    if token.startswith(_READ_PREFIX):
        return token
    return _READ_PREFIX + hmac.digest(token.encode(), b"read", "sha256").hex()[:32]
