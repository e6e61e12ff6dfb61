"""The index's routes, and the checks that every request passes."""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

from pypiserver.bottle_wrapper import Bottle, HTTPError, redirect, request, response

from sparkindex import names, responses
from sparkindex.api import CHANGES, Api
from sparkindex.disk import NO_ROOM
from sparkindex.errors import Locked, NotAllowed, Refused
from sparkindex.instructions import CONSTRAINTS
from sparkindex.pages import Pages
from sparkindex.settings import API_VERSION, USER, IndexSettings
from sparkindex.store import Store

Handler = Callable[..., object]
HOST = r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(:[0-9]{1,5})?"


def create_app(settings: IndexSettings) -> Any:
    """Return the WSGI application."""
    store = Store(Path(settings.store), report_wait=partial(print, file=sys.stderr, flush=True))
    _clean_up(store)
    app = Bottle()
    app.default_error_handler = _plain_error
    for method, paths, handler in _routes(Pages(settings, store), Api(settings, store)):
        app.route(paths, method, _guarded(handler, settings, needs_token=paths != ["/health"]))

    def with_signature(environ: dict[str, Any], start: Handler) -> object:
        """Mark every answer as ours, so that no build mistakes this index for its upstream."""
        signature = ("X-Index", f"sparkindex/{API_VERSION}")
        return app(environ, lambda line, headers, *rest: start(line, [*headers, signature], *rest))

    return with_signature


def _routes(pages: Pages, api: Api) -> list[tuple[str, list[str], Handler]]:
    profile = f"/<profile:re:{names.PROFILE}>"
    release = f"{profile}/releases/<release:re:{names.RELEASE}>"
    project = f"<project:re:{names.PROJECT}>"
    # The API is under /-/, because no profile can have that name.
    file = f"/-/files/<sha256:re:{names.SHA256}>/<filename>"
    artifact = f"/-/artifacts/<key:re:{names.SHA256}>"
    artifact_bytes = f"{artifact}/<sha256:re:{names.SHA256}>"

    def listed(*endings: str) -> list[str]:
        return [f"{top}/{ending}" for top in (profile, release) for ending in endings]

    return [
        ("GET", ["/health"], pages.health),
        ("GET", ["/", f"{profile}/"], pages.status_page),
        ("GET", [profile], lambda profile: redirect(f"{profile}/", 301)),
        ("POST", ["/", profile, f"{profile}/"], pages.upload),
        ("POST", listed("simple", "simple/", "legacy", "legacy/"), pages.misdirected_upload),
        ("GET", listed("simple/"), pages.projects),
        ("GET", listed(f"simple/{project}/"), pages.project),
        ("GET", listed("simple", f"simple/{project}"), pages.from_pypiserver),
        ("GET", listed("packages", "packages/", f"{project}/json"), pages.from_pypiserver),
        ("GET", listed("packages/<filename>"), pages.package),
        ("GET", listed(CONSTRAINTS), pages.constraints),
        ("GET", listed("Dockerfile"), pages.dockerfile),
        ("GET", [f"{release}/requirements.txt"], pages.requirements),
        ("GET", [f"{release}/manifest.json"], api.store.manifest),
        ("GET", [file], api.download_file),
        ("PUT", [file], api.put_file),
        ("POST", [file], api.rehash_file),
        ("GET", ["/-/files"], lambda: {"files": api.store.all_records()}),
        ("GET", [artifact], lambda key: {"artifact": api.store.artifact(key)}),
        ("GET", [artifact_bytes], api.download_artifact),
        ("PUT", [artifact_bytes], api.put_artifact),
        ("POST", [artifact_bytes], api.rehash_artifact),
        ("GET", ["/-/damage", f"/-/damage{release}"], api.damage),
        ("POST", ["/-/repair"], api.repair),
        ("GET", [f"/-/projects/{project}"], lambda project: {"files": api.store.records(project)}),
        ("GET", ["/-/profiles"], lambda: {"profiles": api.store.profiles()}),
        ("GET", [f"/-/profiles{profile}"], api.store.state),
        ("GET", [f"/-/profiles{profile}/promoted/<cpu>"], api.promoted),
        ("POST", [f"/-/profiles{profile}/<change:re:{'|'.join(CHANGES)}>"], api.change),
    ]


def _clean_up(store: Store) -> None:
    """Delete what killed uploads left. During a backup, leave that to the next start or prune."""
    is_new = not (store.root / "format").exists()
    with suppress(Locked), store.locked(timeout=None if is_new else 0):
        for path in store.abandoned():
            path.unlink()


def _guarded(handler: Handler, settings: IndexSettings, needs_token: bool) -> Handler:
    """Wrap a route, to check the request first and turn refusals into responses."""

    def guarded(**arguments: str) -> object:
        try:
            _require_valid_host()
            if needs_token:
                _authorize(settings)
            return handler(**arguments)
        except Refused as error:
            return responses.refusal(error)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            message = f"the index cannot store it: {error.strerror}; run wheels.prune there"
            return responses.refusal(Refused(message, HTTPStatus.INSUFFICIENT_STORAGE))

    return guarded


def _require_valid_host() -> None:
    """Refuse bad values in the headers from which redirects and printed commands are made."""
    patterns = {"Host": HOST, "X-Forwarded-Host": HOST, "X-Forwarded-Proto": "https?"}
    for header, pattern in patterns.items():
        value = request.environ.get(f"HTTP_{header.upper().replace('-', '_')}")
        if value and not re.fullmatch(pattern, value):
            raise Refused(f"the {header} header is not valid")
    try:
        request.urlparts  # noqa: B018
    except ValueError as error:  # Brackets, around what is no IPv6 address.
        raise Refused("the Host header is not valid") from error


def _authorize(settings: IndexSettings) -> None:
    writing = request.method not in ("GET", "HEAD")
    if not writing and not settings.private:
        return
    _, token = request.auth or (None, None)
    if not token:
        raise NotAllowed(f"this needs a token, as the password of {USER}", HTTPStatus.UNAUTHORIZED)
    if not settings.may_read(token):
        raise NotAllowed("the token is wrong", HTTPStatus.FORBIDDEN)
    if writing and not settings.may_write(token):
        raise NotAllowed("this token is for reading only", HTTPStatus.FORBIDDEN)


def _plain_error(error: HTTPError) -> str:
    response.content_type = f"{responses.TEXT}; charset=utf-8"
    return f"{str(error.body or error.status).strip()}\n"
