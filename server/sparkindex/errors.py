"""The errors that become HTTP responses."""

from http import HTTPStatus


class Refused(Exception):
    """A request that the index will not carry out. The message is shown to the user."""

    status = HTTPStatus.BAD_REQUEST

    def __init__(self, message: str, status: HTTPStatus | None = None) -> None:
        super().__init__(message)
        self.status = status or self.status


class Missing(Refused):
    status = HTTPStatus.NOT_FOUND


class NameConflict(Refused):
    status = HTTPStatus.CONFLICT


class NotAllowed(Refused):
    """The token is missing (401), or is not good enough (403)."""


class DamagedManifest(Missing):
    def __init__(self, profile: str, release: str) -> None:
        super().__init__(
            f"the manifest of release {release} of profile {profile} is missing or damaged; "
            "building that release again restores it"
        )


class Overtaken(Refused):
    """A promotion came from a build that began before the live release's did."""

    status = HTTPStatus.PRECONDITION_FAILED


class Locked(Refused):
    """Another program holds the store's lock. The same request can be sent again."""

    status = HTTPStatus.LOCKED
