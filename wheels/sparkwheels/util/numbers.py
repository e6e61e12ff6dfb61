"""Read a number that a user has typed."""

from sparkwheels.util.errors import BadInput

NO_LIMIT = 10**12


def whole_number(flag: str, text: str, least: int = 0, most: int = NO_LIMIT) -> int:
    if not (text.strip().isdecimal() and least <= float(text) <= most):
        limits = f"of {least} or more" if most == NO_LIMIT else f"from {least} to {most}"
        raise BadInput(f"{flag} is {text!r}", f"Give a whole number {limits}.")
    return int(text)
