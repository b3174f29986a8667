"""The text and JSON files that people give us, with errors that name the place."""

import json
from collections import Counter
from typing import Any

from idlegrid.errors import UsageError


def decode(data: bytes, name: str, encoding: str | None = None) -> str:
    """Reads UTF-8, UTF-16 or UTF-32, with any line ends. A code page has to be named."""
    try:
        text = data.decode(encoding or json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(
            f"{name}, line {line}: this is not {encoding or 'UTF-8'} text. Save the file as UTF-8."
        ) from None
    if "\0" in text:
        raise UsageError(f"{name} is not a text file.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    made = dict(pairs)
    if len(made) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice in one object")
    return made


_JSON = json.JSONDecoder(object_pairs_hook=_object)


def parse_json(text: str, name: str, first_line: int = 1) -> Any:
    try:
        return _JSON.decode(text)
    except json.JSONDecodeError as error:
        place = f"line {first_line + error.lineno - 1}, column {error.colno}"
        found = text[error.pos : error.pos + 20].partition("\n")[0]
        reason = f"{error.msg}, found {repr(found) if found else 'the end'}"
        raise UsageError(f"{name}, {place}: this is not JSON ({reason}).") from None
    except ValueError as error:
        raise UsageError(f"{name}: {error}.") from None
    except RecursionError:
        raise UsageError(f"{name} is nested too deeply.") from None
