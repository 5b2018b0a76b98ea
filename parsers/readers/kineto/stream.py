"""Walking a Chrome trace one event at a time, so that the file never has to fit in memory.

Streaming libraries reject what real traces hold, raw control characters and invalid UTF-8, and
need a second pass for the keys beside the events. The standard decoder does the parsing here.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import TextIO

EVENTS = "traceEvents"
MAX_VALUE_CHARACTERS = 64 * 2**20
_CHUNK_CHARACTERS = 2**20
_SPACE = re.compile(r"\s*")


class Number(str):
    """A decimal as it was written. A float cannot hold microseconds since 1970 to the nanosecond."""


class JsonStream:
    """Raises ValueError where the text is not JSON."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._text = ""
        self._position = 0
        self._decoder = json.JSONDecoder(parse_float=Number, strict=False)

    def items(self) -> Iterator[tuple[str, object]]:
        """The top level's keys and values, with each event as a value of the key EVENTS."""
        if self._peek() == "[":
            yield from ((EVENTS, self._value()) for _ in self._members("[", "]"))
            return
        for _ in self._members("{", "}"):
            key = self._value()
            self._expect(":")
            if key == EVENTS:
                yield from ((EVENTS, self._value()) for _ in self._members("[", "]"))
            else:
                yield str(key), self._value()

    def _members(self, opening: str, closing: str) -> Iterator[None]:
        self._expect(opening)
        while (following := self._peek()) != closing:
            if following == ",":
                self._position += 1
            else:
                yield
        self._position += 1

    def _read_more(self) -> bool:
        rest = self._text[self._position :]
        if len(rest) > MAX_VALUE_CHARACTERS:
            raise ValueError(f"one value is longer than {MAX_VALUE_CHARACTERS >> 20} MB, the limit")
        more = self._file.read(max(_CHUNK_CHARACTERS, len(rest)))
        self._text, self._position = rest + more, 0
        return bool(more)

    def _peek(self) -> str:
        while True:
            space = _SPACE.match(self._text, self._position)
            assert space is not None
            self._position = space.end()
            if self._position < len(self._text):
                return self._text[self._position]
            if not self._read_more():
                raise ValueError("it ends too early")

    def _expect(self, character: str) -> None:
        if self._peek() != character:
            raise ValueError(f"`{character}` is missing")
        self._position += 1

    def _value(self) -> object:
        self._peek()
        while True:
            try:
                value, end = self._decoder.raw_decode(self._text, self._position)
            except RecursionError:
                raise ValueError("it nests too deeply") from None
            except json.JSONDecodeError as error:
                near_end = error.pos >= len(self._text) - 16
                if not (near_end or error.msg.startswith("Unterminated")):
                    raise ValueError(error.msg) from None
            else:
                # A number at the very end of the buffer may go on in the next chunk.
                if self._text[end : end + 1] not in ("", ".", "e", "E"):
                    self._position = end
                    return value
            if not self._read_more():
                raise ValueError("it ends too early")
