"""Durations and sizes, as people write and read them."""

import math
import re

from idlegrid.errors import UsageError

_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "b": 1} | {
    letter + ending: 1024**power
    for power, letter in enumerate("kmgt", 1)
    for ending in ("", "b", "ib")
}


def _quantity(given: object, units: dict[str, float] | dict[str, int], example: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+) *([a-z]*)", str(given).strip().lower())
    if not match or match[2] not in units or not math.isfinite(float(match[1])):
        raise UsageError(f"{given!r} is not {example}.")
    return float(match[1]) * units[match[2]]


def parse_duration(given: object) -> float:
    return _quantity(given, _SECONDS, "a duration such as 30, 300ms, 5m, 2h or 7d")


def parse_size(given: object) -> int:
    return int(_quantity(given, _BYTES, "a size such as 500MB or 4GB"))


def format_duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length:
            return f"{round(seconds / length, 1):g} {unit}"
    return f"{seconds * 1000:.3g} ms"


def format_size(size: float) -> str:
    for power, unit in ((4, "TB"), (3, "GB"), (2, "MB"), (1, "kB")):
        if size >= 1024**power:
            return f"{round(size / 1024**power, 1):g} {unit}"
    return f"{size:.0f} bytes"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
