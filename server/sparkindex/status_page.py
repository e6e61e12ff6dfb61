"""The HTML page that shows the releases. The templates escape every value."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any

from pypiserver.bottle_wrapper import SimpleTemplate
from rich import filesize

from sparkindex import damage, instructions
from sparkindex.pythons import pythons
from sparkindex.state import FileRecord, Manifest, State, gpu_sentence, newest_first, standing
from sparkindex.store import Store

BASE_WORDS = {"bootstrap": "a bootstrapped Debian 13", "host": "the host's own system"}
# Stands for an export's address, which only the reader's browser knows.
UNKNOWN_URL = "https://THIS-EXPORT"


class Site(ABC):
    """What the page shows: a running index's store, or an export."""

    url: str
    key = ""  # The public key, if it is an export.

    @abstractmethod
    def profiles(self) -> list[str]: ...

    @abstractmethod
    def state(self, profile: str) -> State: ...

    @abstractmethod
    def manifest(self, profile: str, release: str) -> Manifest | None: ...

    @abstractmethod
    def file_url(self, root: str, sha256: str, filename: str) -> str:
        """Return a wheel's link. `root` leads from the page to the top of the site."""

    def uploads(self, state: State) -> list[FileRecord]:
        return []

    def damaged(self, state: State, profile: str, release: str) -> list[str]:
        return []

    def more_links(self, profile: str, release: str) -> Mapping[str, str]:
        """Return further files in a release's folder, by their labels."""
        return {}


class StoreSite(Site):
    def __init__(self, store: Store, url: str) -> None:
        self._store, self.url = store, url

    def profiles(self) -> list[str]:
        return self._store.profiles()

    def state(self, profile: str) -> State:
        return self._store.state(profile)

    def manifest(self, profile: str, release: str) -> Manifest | None:
        return self._store.readable_manifest(profile, release)

    def file_url(self, root: str, sha256: str, filename: str) -> str:
        return f"{root}-/files/{sha256}/{filename}"

    def uploads(self, state: State) -> list[FileRecord]:
        return [record for record in map(self._store.record, state["loose"]) if record]

    def damaged(self, state: State, profile: str, release: str) -> list[str]:
        return [each["name"] for each in damage.in_release(self._store, state, profile, release)]


def render(site: Site, profile: str | None) -> str:
    """Render one profile with all its releases, or else every profile with its promoted ones."""
    if profile:
        root = "../"
        sections = [_section(site, root, profile, promoted_only=False)]
    else:
        root = "./"
        sections = [_section(site, root, name, promoted_only=True) for name in site.profiles()]
        sections = [section for section in sections if not section["empty"]]
    return _render("status_page.html", profiles=sections, site=site, title=profile, root=root)


def driver_sentence(manifest: Manifest) -> str:
    """Say which driver the release needs. The audit may have found kernels that need a newer."""
    oldest = manifest["driver"]
    needed = manifest["audit"].get("driver_needed") or oldest
    if needed <= oldest:
        return f"Needs driver {oldest} or newer."
    return (
        f"Needs driver {needed} or newer for all of its kernels. It was built for driver {oldest}, "
        "on which some of them do not load."
    )


def _section(site: Site, root: str, profile: str, promoted_only: bool) -> dict[str, Any]:
    state = site.state(profile)
    promoted = [name for name in newest_first(state) if standing(state, name) == "promoted"]
    others = [name for name in newest_first(state) if name not in promoted]
    return {
        "name": profile,
        "empty": not state["releases"] and not state["loose"],
        "promoted": promoted,
        "releases": [
            _release(site, state, root, profile, release)
            for release in (promoted if promoted_only else [*promoted, *others])
        ],
        "hidden": len(others) if promoted_only else 0,
        "loose": site.uploads(state),
        "yanked": state["yanked"],
    }


def _release(site: Site, state: State, root: str, profile: str, release: str) -> dict[str, Any]:
    """Return a release's heading, and its details as HTML if its manifest can be shown."""
    kept, is_live = state["releases"][release], standing(state, release) == "promoted"
    details = None
    if manifest := site.manifest(profile, release):
        follow = instructions.simple_url(site.url, profile)
        stay = instructions.simple_url(site.url, profile, release)
        exact = instructions.exact_requirement(kept["metapackage"])
        # The index validates only the fields that installing relies on, so others may be wrong.
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            details = _render(
                "status_release.html",
                manifest=manifest,
                site=site,
                kept=kept,
                yanked=state["yanked"],
                root=root,
                driver=driver_sentence(manifest),
                gpus=gpu_sentence(kept),
                python=" or ".join(pythons(manifest)),
                base=BASE_WORDS.get(manifest["base"], manifest["base"]),
                pip=instructions.pip_recipe(manifest, follow) if is_live else [],
                uv=instructions.uv_recipe(manifest, follow) if is_live else [],
                exact=instructions.pip_recipe(manifest, stay, exact),
            )
    return {
        **kept,
        "id": release,
        "standing": standing(state, release),
        "details": details,
        "damaged": site.damaged(state, profile, release) if is_live else [],
    }


def _render(template: str, **values: object) -> str:
    return str(_template(template).render(size=filesize.decimal, **values))


@cache
def _template(name: str) -> Any:
    return SimpleTemplate(files("sparkindex").joinpath(name).read_text("utf-8"))
