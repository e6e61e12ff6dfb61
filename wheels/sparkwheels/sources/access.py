"""Whether the network may be used, and with which credentials. They live in memory only."""

from collections.abc import Iterable
from urllib.parse import quote, unquote, urlsplit

from sparkwheels.util.errors import Unreachable
from sparkwheels.util.urls import USERINFO, redact_url


def origin(url: str) -> str:
    """Return a URL's scheme and host, without credentials."""
    parts = urlsplit(redact_url(url))
    return f"{parts.scheme}://{parts.netloc}".lower()


class Access:
    def __init__(self, offline: bool = False, credentials: Iterable[str] = ()) -> None:
        self.offline = offline
        self._with_credentials: dict[str, str] = {}
        for url in credentials:
            self.learn(url)

    def learn(self, url: str) -> str:
        """Remember any credentials in `url`, and return it without them."""
        bare = redact_url(url)
        if bare != url:
            self._with_credentials[bare] = USERINFO.sub(
                lambda match: f"{match['scheme']}{quote(match['user'], safe=':%')}@", url
            )
        return bare

    def as_written(self, url: str) -> str:
        """Return a URL with the credentials that the user wrote in it."""
        return self._with_credentials.get(url, url)

    def login(self, url: str) -> tuple[str, str] | None:
        """Return the user and password for this URL, or for another on the same server."""
        known = self._with_credentials.copy()  # Other threads may add to it.
        same_server = [full for bare, full in known.items() if origin(bare) == origin(url)]
        for parts in map(urlsplit, (self.as_written(url), *same_server)):
            if parts.scheme in ("http", "https") and parts.username is not None:
                return unquote(parts.username), unquote(parts.password or "")
        return None

    def require_network(self) -> None:
        if self.offline:
            raise Unreachable(
                "it is not in the vault, and this run is offline",
                "Run once without --offline, or bring it here with sources.export and "
                "sources.import.",
            )
