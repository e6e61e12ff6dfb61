"""Send one request to an index, and turn a refusal into a typed failure."""

from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Any

from sparkindex.settings import USER
from sparkwheels.index.address import TOKEN_VARIABLE, URL_VARIABLE, Address
from sparkwheels.index.errors import NameTaken, Superseded
from sparkwheels.util import console, http
from sparkwheels.util.errors import BadInput, Failure, Unreachable, root_cause

if TYPE_CHECKING:
    from requests import Response

CONNECT_SECONDS = 5
READ_SECONDS = 30
SLOW_SECONDS = 600  # For an answer that waits while gigabytes are written or hashed.
TOKEN_HINT = f"Set {TOKEN_VARIABLE} to what `sparkwheels index.token` prints on the index's host."


def call(address: Address, method: str, route: str, *, slow: bool = False, **body: Any) -> Any:
    """Return the index's JSON answer, waiting for as long as its store is locked."""
    timeout = READ_SECONDS if method == "GET" and not slow else SLOW_SECONDS
    send = partial(_exchange, address, method, route, timeout=(CONNECT_SECONDS, timeout), **body)
    answer = send()
    if answer.status_code == HTTPStatus.LOCKED:
        console.say(f"Waiting for the index: {answer.text.strip():.1000}")
    while answer.status_code == HTTPStatus.LOCKED:
        answer = send()  # The server pauses before each such answer.
    if answer.status_code == HTTPStatus.OK:
        return answer.json()
    message = f"the index at {address.url} says: {answer.text.strip():.1000}"
    if "WWW-Authenticate" in answer.headers:
        raise BadInput(message, TOKEN_HINT)
    if answer.status_code == HTTPStatus.NOT_FOUND:
        raise BadInput(message)
    if answer.status_code == HTTPStatus.PRECONDITION_FAILED:
        raise Superseded(message)
    if answer.status_code == HTTPStatus.CONFLICT and method == "PUT":
        raise NameTaken(message)
    raise Failure(message)


def _exchange(address: Address, method: str, route: str, **options: Any) -> "Response":
    """Return an answer that really came from a sparkwheels index."""
    import requests
    from urllib3 import Retry

    # Try for long enough to outlast a restart. Only a GET is sent again once it has arrived.
    retries = Retry(3, read=1, other=0, allowed_methods={"GET"}, backoff_factor=0.5)
    try:
        answer = http.request(
            method,
            f"{address.url}/{route}",
            retries=retries,
            auth=(USER, address.token) if address.token else None,
            headers={"Prefer": "wait=2"},
            allow_redirects=False,
            **options,
        )
    except requests.exceptions.SSLError as error:
        raise Unreachable(
            f"TLS with the index at {address.url} failed: {_reason(error)}",
            "If its certificate is your own, set REQUESTS_CA_BUNDLE to it.",
        ) from error
    except requests.RequestException as error:
        raise Unreachable(
            f"the index at {address.url} does not answer: {_reason(error)}",
            f"Run `sparkwheels index.status` on its host, and check {URL_VARIABLE} here.",
        ) from error
    if "sparkindex" not in answer.headers.get("X-Index", ""):
        raise Unreachable(
            f"{address.url} is not a sparkwheels index: it answered {answer.status_code}",
            f"Check {URL_VARIABLE}, and any proxy on the way.",
        )
    return answer


def _reason(error: BaseException) -> str:
    cause = root_cause(error)
    return getattr(cause, "strerror", None) or str(cause)
