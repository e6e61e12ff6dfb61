"""Run pypiserver over our store. All use of its half-internal API is in this file.

It lists `packages/`, gives a project's `json`, dispatches twine's uploads, redirects URLs and
names to their normal form, and redirects other names upstream.
"""

from collections.abc import Iterator
from typing import Any

from pypiserver import app_from_config
from pypiserver.backend import Backend, BackendProxy
from pypiserver.bottle_wrapper import FileUpload, FormsDict, request
from pypiserver.config import Config
from pypiserver.core import PkgFile

from sparkindex import releases
from sparkindex.distribution import add_distribution
from sparkindex.errors import Refused
from sparkindex.listing import IndexListing
from sparkindex.receive import Form
from sparkindex.settings import IndexSettings
from sparkindex.store import Store

_LISTING = "sparkindex.listing"
_PROFILE = "sparkindex.profile"


class StoreBackend(Backend):  # type: ignore[misc]
    """The store, as seen from the profile or release that the current request names."""

    def __init__(self, config: Any, store: Store) -> None:
        super().__init__(config)
        self._store = store

    def get_all_packages(self) -> Iterator[PkgFile]:
        for project in request.environ[_LISTING].projects():
            yield from self.find_project_packages(project)

    def find_project_packages(self, project: str) -> Iterator[PkgFile]:
        for record in request.environ[_LISTING].files(project):
            package = PkgFile(project, record["version"], relfn=record["filename"])
            package.digest = f"sha256={record['sha256']}"  # Or else pypiserver hashes the file.
            yield package

    def exists(self, filename: str) -> bool:
        return self._store.record(filename) is not None

    def add_package(self, filename: str, stream: Form) -> None:
        stream.verify()
        if profile := request.environ[_PROFILE]:
            releases.add_loose(self._store, profile, filename, stream.incoming)
        else:
            add_distribution(self._store, filename, stream.incoming)

    def remove_package(self, pkg: PkgFile) -> None:
        raise Refused("files never change; index.yank withdraws one")


class Pypiserver:
    def __init__(self, settings: IndexSettings, store: Store) -> None:
        config = Config.default_with_overrides(
            roots=[store.root],
            backend_arg="simple-dir",
            authenticate=["update"],
            auther=lambda _user, token: settings.may_write(token),
            overwrite=True,  # Our backend accepts a name again only with the same bytes.
            disable_fallback=settings.upstream is None,
            fallback_url=settings.upstream or "",
        )
        config.backend = BackendProxy(StoreBackend(config, store))
        self._app = app_from_config(config)

    def read(self, listing: IndexListing, depth: int) -> Any:
        """Answer the current request, whose first `depth` path segments chose `listing`."""
        request.environ[_LISTING] = listing
        return self._answer(depth)

    def upload(self, profile: str | None, form: Form) -> Any:
        """Give pypiserver a form that is parsed already. Its own parser makes three copies."""
        if form.fields.get(":action") != "file_upload":
            raise Refused("the only :action is file_upload; index.yank withdraws a file")
        post = FormsDict(form.fields)
        if form.filename:
            post["content"] = FileUpload(form, "content", form.filename)
        request.environ.update({"bottle.request.post": post, _PROFILE: profile})
        return self._answer(1 if profile else 0)

    def _answer(self, depth: int) -> Any:
        request.path_shift(depth)
        route, arguments = self._app.router.match(request.environ)
        return route.call(**arguments)
