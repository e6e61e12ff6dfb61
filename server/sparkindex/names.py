"""Every name that becomes part of a path in the store must first match one of these."""

import re

from sparkindex.errors import Refused

METAPACKAGE = "sparkwheels-stack"

PROFILE = r"[a-z0-9][a-z0-9._-]{0,63}"
PROJECT = r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}"
FILENAME = r"[A-Za-z0-9][A-Za-z0-9._+!-]{0,239}"
RELEASE = r"[0-9a-f]{12}"
SHA256 = r"[0-9a-f]{64}"
CPU = r"[a-z0-9_]{1,32}"


def checked(value: object, pattern: str, what: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(pattern, value):
        raise Refused(f"{value!r:.300} is not a valid {what}")
    return value


def project_name(name: object) -> str:
    """The name as PEP 503 normalises it."""
    return re.sub(r"[-_.]+", "-", checked(name, PROJECT, "project name")).lower()


def project_of(filename: object) -> str:
    name = checked(filename, FILENAME, "file name")
    return project_name(name.split("-")[0] if name.endswith(".whl") else name.rsplit("-", 1)[0])
