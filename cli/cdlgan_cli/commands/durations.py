"""Lengths of time, as people type them."""

import re

from typer import BadParameter

_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_PART = r"([0-9]{1,9}(?:\.[0-9]+)?) ?(d|days?|h|hrs?|hours?|m|mins?|minutes?|s|secs?|seconds?) ?"
_LONGEST = 365 * _UNITS["d"]


def age_in(text: str) -> float:
    """A bare number or `1:30` could mean two things, and is refused."""
    text = text.strip().lower()
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise BadParameter("Give a number with its unit, such as 90s, 30m, 8h or 1h30m.")
    seconds = sum(float(number) * _UNITS[unit[0]] for number, unit in re.findall(_PART, text))
    return min(seconds, 50 * _LONGEST)


def seconds_in(text: str) -> float:
    if not 1 <= (seconds := age_in(text)) <= _LONGEST:
        raise BadParameter("Give between 1s and 365d.")
    return seconds
