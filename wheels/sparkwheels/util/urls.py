"""Keep the credentials in URLs out of messages and command lines."""

import re
from collections.abc import Mapping

# From the scheme to the last "@" before the path. A password may hold an unescaped "@".
_CREDENTIALS = re.compile(r"(?<=://)[^\s/\"']+@")
# A proxy's address often has no scheme.
_BARE_CREDENTIALS = re.compile(r"[^\s/:@]+:[^\s/]+@[^\s/@]+/?")
# These go into the environment of an engine's client, so none may be one that steers the client.
_NAMES_A_SERVER = re.compile(
    r"(?i)(?!DOCKER|CONTAINER|PODMAN|LD_)\w+_(proxy|url|uri|endpoint|index)"
)


def has_password(text: str) -> bool:
    """Say whether the text holds a URL with credentials. A user name alone may be a token."""
    return bool(_CREDENTIALS.search(text) or _BARE_CREDENTIALS.fullmatch(text))


def with_passwords(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that name a server, and hold its credentials."""
    named = {name: value for name, value in variables.items() if _NAMES_A_SERVER.fullmatch(name)}
    return {name: value for name, value in named.items() if has_password(value)}


def hide_passwords(text: str) -> str:
    """Return the text with the password or token of each URL in it replaced by stars."""

    def hidden(credentials: re.Match[str]) -> str:
        return credentials[0] if credentials[0] == "git@" else "***@"

    return _CREDENTIALS.sub(hidden, text)
