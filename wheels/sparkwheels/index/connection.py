"""Choose the index that a task writes to."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from sparkwheels.core.home import Home
from sparkwheels.index import address, daemon
from sparkwheels.index.client import Index


@contextmanager
def connect(home: Home, upstream: str | None = None) -> Iterator[Index]:
    """Yield the environment's index, else this host's running one, else a temporary one.

    The running one is not used if it redirects elsewhere than to `upstream`, or if it has a
    certificate, which a container would not trust. Several servers can share one store.
    """
    if address.is_remote():
        yield Index(address.remote())
        return
    with ExitStack() as stack:
        server = daemon.running(home)
        if not server or server.options.tls_cert or not _redirects_to(server, upstream):
            private = daemon.last_options(home).private
            server = stack.enter_context(daemon.temporary(home, upstream or None, private))
        _bypass_proxies(server.options.own_host)
        yield Index(address.Address(server.options.own_url, server.token))


def _redirects_to(server: daemon.IndexProcess, upstream: str | None) -> bool:
    return not upstream or upstream.rstrip("/") == (server.upstream or "").rstrip("/")


def _bypass_proxies(host: str) -> None:
    """Add `host` to no_proxy, for this process and for the twine and installers that it starts."""
    if any(os.environ.get(n) or os.environ.get(n.upper()) for n in ("http_proxy", "all_proxy")):
        direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        if direct != "*" and host not in direct.split(","):
            os.environ["no_proxy"] = os.environ["NO_PROXY"] = f"{direct},{host}".lstrip(",")
