"""Reading one JSON value that a strict decoder refuses.

torch.profiler writes names and paths without escaping them, so real traces hold raw control
characters, invalid UTF-8, and stray backslashes and quotes.
"""

from __future__ import annotations

import json
import re

_MOST_REPAIRS = 200
_NAME = re.compile(
    r'"name"\s*:\s*"(.{0,20000}?)"\s*,\s*"(?:pid|tid|ts|dur|cat|ph|args)"\s*:', re.DOTALL
)
_DECODER = json.JSONDecoder(parse_float=str, parse_constant=lambda name: None, strict=False)


class IncompleteError(ValueError):
    """The value may go on after the bytes that were given."""


def read_value(data: bytes) -> tuple[object, int]:
    """The value with which ``data`` begins, and its length in bytes. Raises ValueError."""
    text = data.decode(errors="surrogateescape")
    original_length = len(text)
    for _ in range(_MOST_REPAIRS):
        try:
            end = _DECODER.raw_decode(text)[1]
        except RecursionError:
            raise ValueError("it nests too deeply") from None
        except json.JSONDecodeError as error:
            if error.pos >= len(text) - 16 or error.msg.startswith("Unterminated"):
                raise IncompleteError from None
            text = _repaired(text, error)
            continue
        if text[end : end + 1] in ("", ".", "e", "E"):  # a number may go on
            raise IncompleteError
        if text[0] == '"' and text[end:].lstrip()[:1] not in ("", ",", ":", "}", "]"):
            text = f"{text[: end - 1]}\\{text[end - 1 :]}"  # that quote did not end the string
            continue
        own = text[:end].encode(errors="surrogateescape")
        return _DECODER.decode(own.decode(errors="replace")), len(own) - len(text) + original_length
    raise ValueError("a value has too many stray quotes and backslashes")


def _repaired(text: str, error: json.JSONDecodeError) -> str:
    """The text with backslashes added, all of them within the value."""
    name = _NAME.match(text, max(text.rfind('"name"', 0, error.pos), 0))
    if name and name.start(1) <= error.pos <= name.end() and not _is_escaped(name[1]):
        escaped = name[1].replace("\\", "\\\\").replace('"', '\\"')
        return text[: name.start(1)] + escaped + text[name.end(1) :]
    if error.msg.startswith("Invalid \\"):
        stray = text.rfind("\\", 0, error.pos + 1)
    elif error.msg.startswith("Expecting ','") and text[: error.pos].rstrip().endswith('"'):
        stray = text.rfind('"', 0, error.pos)
    else:
        raise ValueError(error.msg) from None
    return f"{text[:stray]}\\{text[stray:]}"


def _is_escaped(text: str) -> bool:
    try:
        _DECODER.decode(f'"{text}"')
    except json.JSONDecodeError:
        return False
    return True
