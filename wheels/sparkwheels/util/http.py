"""The one HTTP session, and the certificates that it trusts."""

import logging
import os
import threading
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

if TYPE_CHECKING:
    from requests import PreparedRequest, Response, Session
    from urllib3 import Retry

log = logging.getLogger(__name__)
_per_thread = threading.local()  # A session is not safe to share between threads.


def ca_bundle() -> str | None:
    """Return the file of certificates that the user has chosen to trust, if any."""
    return os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE")


def request(
    method: str, url: str, *, retries: "Retry | None" = None, netrc: bool = True, **options: Any
) -> "Response":
    """Send a request, with the options of `requests.request`, reusing open connections.

    Without `netrc`, no password from ~/.netrc is sent, even after a redirect.
    """
    from requests.adapters import HTTPAdapter
    from urllib3 import Retry

    session = _session(netrc)
    for adapter in session.adapters.values():
        assert isinstance(adapter, HTTPAdapter)
        adapter.max_retries = retries or Retry(0, read=False)
    answer = session.request(method, url, verify=ca_bundle() or True, **options)
    # The rest of a URL may hold a token.
    log.debug("%s %s: %d", method, answer.request.path_url.partition("?")[0], answer.status_code)
    return answer


def _session(netrc: bool) -> "Session":
    sessions: dict[bool, Session] = vars(_per_thread).setdefault("sessions", {})
    if netrc not in sessions:
        sessions[netrc] = _new_session(netrc)
    return sessions[netrc]


def _new_session(netrc: bool) -> "Session":
    import requests

    class WithoutNetrc(requests.Session):
        def rebuild_auth(self, prepared_request: "PreparedRequest", response: "Response") -> None:
            if urlsplit(str(response.request.url))[:2] != urlsplit(str(prepared_request.url))[:2]:
                prepared_request.headers.pop("Authorization", None)

    if netrc:
        return requests.Session()
    session = WithoutNetrc()
    session.auth = lambda unchanged: unchanged  # Only a session with no `auth` reads ~/.netrc.
    return session
