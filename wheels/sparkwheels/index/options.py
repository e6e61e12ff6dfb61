"""The options of this host's server, and their validation."""

import re
import socket
from dataclasses import dataclass
from pathlib import Path

from sparkindex.instructions import is_loopback
from sparkindex.settings import DEFAULT_MAX_BYTES
from sparkwheels.index import address
from sparkwheels.util.errors import BadInput
from sparkwheels.util.numbers import whole_number
from sparkwheels.util.urls import redact_url

NO_UPSTREAM = "off"
_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Options:
    """The flags of index.serve, index.up and index.unit, under the same names."""

    host: str = "127.0.0.1"
    port: int = 8080
    upstream: str = ""  # Empty for the one that uv or pip is set up for.
    private: bool = False
    tls_cert: str = ""
    tls_key: str = ""
    max_gb: float = DEFAULT_MAX_BYTES / 10**9
    url: str = ""

    @property
    def own_host(self) -> str:
        """The address that this machine connects to."""
        return _LOOPBACK_FOR_WILDCARD.get(self.host, self.host)

    @property
    def own_url(self) -> str:
        return self._url_at(self.own_host)

    @property
    def public_url(self) -> str:
        """The URL for other hosts, once the server listens for them."""
        unnamed = self.host in _LOOPBACK_FOR_WILDCARD or is_loopback(self.host)
        return self.url or self._url_at(socket.gethostname() if unnamed else self.host)

    @property
    def is_shared(self) -> bool:
        return bool(self.url) or not is_loopback(self.host)

    def flags(self) -> list[str]:
        """Return the command-line flags that give these options."""
        given = {key: value for key, value in vars(self).items() if value != getattr(Options, key)}
        words = []
        for key, value in given.items():
            words += [f"--{key.replace('_', '-')}", *([] if value is True else [str(value)])]
        return words

    def _url_at(self, host: str) -> str:
        server = f"[{host}]" if ":" in host else host
        return f"{'https' if self.tls_cert else 'http'}://{server}:{self.port}"


def parse(
    host: str,
    port: str,
    upstream: str,
    private: bool,
    tls_cert: str,
    tls_key: str,
    max_gb: str,
    url: str,
) -> Options:
    number = whole_number("--port", port, 0, 65535)
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", max_gb) or not float(max_gb):
        raise BadInput(f"--max-gb {max_gb!r} is not a number above 0")
    if not re.fullmatch(r"[\w.:-]+", bare_host := host.strip("[]")):
        raise BadInput(f"--host {host!r} is not an address", "0.0.0.0 is every interface.")
    if upstream.lower() == NO_UPSTREAM:
        upstream = NO_UPSTREAM
    elif upstream and not re.fullmatch(r"https?://[^/\s][!-~]*", upstream):
        raise BadInput("--upstream is not a URL", f"Give a simple index's URL, or {NO_UPSTREAM}.")
    elif redact_url(upstream) != upstream:
        raise BadInput(
            "--upstream has credentials, which every reader would see in its redirects",
            "Leave them out, and put them in each host's ~/.netrc.",
        )
    tls_cert, tls_key = (path and str(Path(path).absolute()) for path in (tls_cert, tls_key))
    if tls_cert or tls_key:
        require_certificate(tls_cert, tls_key)
    url = url and address.parse(url, "--url").url
    return Options(bare_host, number, upstream, private, tls_cert, tls_key, float(max_gb), url)


def require_certificate(cert: str, key: str) -> None:
    """Refuse a bad certificate, with which gunicorn would start and then fail every request."""
    import ssl

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key or None, password="")
    except OSError as error:
        raise BadInput(
            f"the TLS certificate cannot be used: {error.strerror}",
            "--tls-cert and --tls-key name a matching pair of PEM files, with no passphrase.",
        ) from error
