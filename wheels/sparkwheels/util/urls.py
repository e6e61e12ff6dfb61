"""Keep the credentials in URLs and variables out of locks, messages and command lines."""

import re
from collections.abc import Mapping

# People paste tokens unescaped, so a password may hold slashes. A colon starts one, unless a port
# number follows it.
USERINFO = re.compile(
    r"^(?P<scheme>[a-z][a-z0-9+.-]*://)(?P<user>[^/]*|[^/:\[]*:(?!\d*/)[^@]*)@", re.IGNORECASE
)
_TOKEN = re.compile(r"(?<=[?&])(?:(?:private|access|job)_)?token=[^&#]*&?", re.IGNORECASE)
_URL = re.compile(r"""\b[a-z][a-z0-9+.-]{0,20}://((?!,\w+://)[^\s"'`\\])+""", re.IGNORECASE)
_PLACEHOLDER = re.compile(r":(TOKEN|PASSWORD|\$\{?\w+\}?)@")  # As in a hint or a script.
_BARE_PROXY = re.compile(r"[^\s/:@]+:[^\s/]+@[^\s/@]+/?")  # A proxy's address may have no scheme.
# We pass these in the environment of Docker's or Podman's client, so leave out what it reads.
_NAMES_A_SERVER = re.compile(
    r"(?!DOCKER|CONTAINER|PODMAN|LD_)\w+_(proxy|url|uri|endpoint|index)", re.IGNORECASE
)
SECRET_NAME = re.compile(r"(?i)(TOKEN|KEY|SECRET|PASSWORD|PASSWD|CREDENTIALS?)$|SECRET_|KEY_ID")


def redact_url(url: str) -> str:
    """Return a URL without its credentials. An SSH login is part of the address, and stays."""
    if match := USERINFO.match(url):
        login = match["user"].partition(":")[0] + "@" if "ssh" in match["scheme"].lower() else ""
        url = match["scheme"] + login + url[match.end() :]
    url, tokens = _TOKEN.subn("", url)
    return url.rstrip("?&") if tokens else url


def hide_passwords(text: str) -> str:
    """Return the text without the credentials of any URL in it."""
    return _URL.sub(lambda url: url[0] if _PLACEHOLDER.search(url[0]) else redact_url(url[0]), text)


def has_password(text: str) -> bool:
    """Say whether the text holds a URL with credentials. A user name alone may be a token."""
    return hide_passwords(text) != text or bool(_BARE_PROXY.fullmatch(text))


def is_secret(name: str, value: str) -> bool:
    """Say whether a variable must stay off command lines, and out of images and our output."""
    return bool(SECRET_NAME.search(name)) or has_password(value)


def with_passwords(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that name a server, and hold its credentials."""
    named = {name: value for name, value in variables.items() if _NAMES_A_SERVER.fullmatch(name)}
    return {name: value for name, value in named.items() if has_password(value)}
