"""The routes that browsers, installers and twine use."""

import traceback
from functools import lru_cache
from http import HTTPStatus

from pypiserver.bottle_wrapper import request, response

from sparkindex import damage, dockerfile, listing, names, receive, responses, simple, status_page
from sparkindex.errors import Missing, Refused
from sparkindex.manifest import constraints_txt, requirements_txt
from sparkindex.pypiserver_backend import Pypiserver
from sparkindex.settings import API_VERSION, IndexSettings
from sparkindex.state import live
from sparkindex.store import Store


class Pages:
    def __init__(self, settings: IndexSettings, store: Store) -> None:
        self._settings = settings
        self._store = store
        self._pypiserver = Pypiserver(settings, store)

    def health(self) -> object:
        """Answer 200 only if the pages can be made, and count what the live releases have lost."""
        if not (self._store.root / "format").is_file():
            raise Refused("the store is gone", HTTPStatus.SERVICE_UNAVAILABLE)
        try:
            damaged = sum(map(self._check_profile, self._store.profiles()))
        except Exception as error:
            traceback.print_exc()
            message = "the store cannot be read; see the index's log"
            raise Refused(message, HTTPStatus.SERVICE_UNAVAILABLE) from error
        return {
            "sparkindex": API_VERSION,
            "private": self._settings.private,
            "max_bytes": self._settings.max_bytes,
            "damaged": damaged,
        }

    def status_page(self, profile: str | None = None) -> object:
        if profile:
            listing.current(self._store, profile, None)  # Refuses an unknown profile.
        html = status_page.render(status_page.StoreSite(self._store, _index_url()), profile)
        return responses.page(html, simple.PLAIN_HTML)

    def projects(self, profile: str, release: str | None = None) -> object:
        kind = simple.negotiate(request.get_header("Accept", ""))
        shown = listing.current(self._store, profile, release)
        return responses.page(simple.root_page(kind, shown.projects()), kind)

    def project(self, profile: str, project: str, release: str | None = None) -> object:
        shown = listing.current(self._store, profile, release)
        if shown.files(project):
            kind = simple.negotiate(request.get_header("Accept", ""))
            return responses.page(_project_page(shown, project, kind, _depth(release)), kind)
        if shown.is_reserved(project):
            raise Missing(
                f"{project} is profile {profile}'s own, and no wheel of it is listed here"
            )
        return self.from_pypiserver(profile, release)

    def from_pypiserver(
        self, profile: str, release: str | None = None, project: str = ""
    ) -> object:
        shown = listing.current(self._store, profile, release)
        response.set_header("Cache-Control", "no-store")  # A redirected name may be ours tomorrow.
        return self._pypiserver.read(shown, _depth(release))

    def package(self, profile: str, filename: str, release: str | None = None) -> object:
        """Serve a file that pypiserver's pages link to. Its own route cannot read our store."""
        shown = listing.current(self._store, profile, release)
        for record in shown.files(names.project_of(filename)):
            if record["filename"] == filename:
                path = self._store.blob_path(record["sha256"])
                return responses.download(path, self._settings.private, "no-cache")
        raise Missing(f"{filename} is not listed here")

    def requirements(self, profile: str, release: str) -> object:
        manifest = self._store.manifest(profile, release)
        stacks = listing.current(self._store, profile, release).files(names.METAPACKAGE)
        if not stacks:
            raise Missing(f"release {release} has lost its metapackage; run index.verify")
        text = requirements_txt(manifest, stacks[0]["filename"], stacks[0]["sha256"])
        return responses.page(text, responses.TEXT)

    def constraints(self, profile: str, release: str | None = None) -> object:
        shown = listing.current(self._store, profile, release).releases
        manifests = {shown[each]: self._store.readable_manifest(profile, each) for each in shown}
        return responses.page(constraints_txt(manifests), responses.TEXT)

    def dockerfile(self, profile: str, release: str | None = None) -> object:
        """Serve a release's Dockerfile. A profile's is that of its live release for `?cpu=`."""
        if release is None:
            promotions = live(self._store.state(profile))
            cpu = request.query.get("cpu") or min(promotions, default="")  # aarch64 sorts first.
            if cpu not in promotions:
                raise Missing(f"profile {profile} has no such promoted release")
            release = promotions[cpu]["release"]
        manifest = self._store.manifest(profile, release)
        text = dockerfile.render(manifest, _index_url(), self._settings.private)
        return responses.page(text, responses.TEXT)

    def upload(self, profile: str | None = None) -> object:
        with self._store.incoming() as incoming:
            return self._pypiserver.upload(profile, receive.read_form(self._settings, incoming))

    def misdirected_upload(self, profile: str, release: str | None = None) -> object:
        # twine sends the whole file before it reads the answer, and would see only a broken pipe.
        for _ in receive.body(self._settings):
            pass
        message = f"to upload, use --repository-url {_index_url()}/{profile}/"
        raise Refused(message, HTTPStatus.METHOD_NOT_ALLOWED)

    def _check_profile(self, profile: str) -> int:
        """Make a profile's pages, and return how many files its live releases have lost."""
        status_page.render(status_page.StoreSite(self._store, "http://localhost"), profile)
        shown = listing.current(self._store, profile, None)
        for project in shown.projects():
            shown.files(project)
        state = self._store.state(profile)
        releases = [promotion["release"] for promotion in live(state).values()]
        return sum(len(damage.in_release(self._store, state, profile, each)) for each in releases)


@lru_cache(maxsize=256)
def _project_page(shown: listing.IndexListing, project: str, kind: str, depth: int) -> str:
    files = shown.files(project)
    return simple.project_page(kind, project, files, shown.yanked, "../" * (depth + 2))


def _depth(release: str | None) -> int:
    """Return the number of path segments in PROFILE/releases/ID, or else in PROFILE."""
    return 3 if release else 1


def _index_url() -> str:
    return f"{request.urlparts.scheme}://{request.urlparts.netloc}{request.script_name}".rstrip("/")
