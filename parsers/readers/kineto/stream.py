"""Walking a Chrome trace in blocks of events, so that the file never has to fit in memory.

A block is cut between two objects and given to a compiled decoder. A wrong cut, inside a string or
an event, is no valid list and so cannot pass. Where a block is refused it is narrowed down, and only
the last few events go through the slow, tolerant reader.
"""

from __future__ import annotations

import json
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from typing import BinaryIO

import msgspec

from pyprof.parsers.readers.kineto.records import Event
from pyprof.parsers.readers.kineto.tolerant import IncompleteError, read_value

MAX_VALUE_BYTES = 64 * 2**20
BLOCK_BYTES = 2**20
_SMALL_BYTES = 2**12
_EVENTS = "traceEvents"
_SPACE = re.compile(rb"[\s\0]*")
_BETWEEN_OBJECTS = re.compile(rb"\}\s*,\s*\{")
_REFUSED = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_BLOCK_DECODER = msgspec.json.Decoder(list[Event], float_hook=str)
_EVENT_DECODER = msgspec.json.Decoder(Event, float_hook=str)


class SeveralTracesError(ValueError):
    """Another trace begins where the first ends."""


class JsonStream:
    """Raises ValueError where the text is not JSON. ``header`` has the keys beside the events."""

    def __init__(self, file: BinaryIO) -> None:
        self.header: dict[str, object] = {}
        # Members of the list of events that are no events.
        self.unreadable = 0
        self._file = file
        self._data = file.read(len(BOM_UTF8)).removeprefix(BOM_UTF8)
        self._position = 0

    def blocks(self) -> Iterator[list[Event]]:
        if self._peek() == b"[":
            yield from self._event_blocks()
        else:
            for _ in self._members(b"{", b"}"):
                key = self._value()
                self._expect(b":")
                if key == _EVENTS:
                    yield from self._event_blocks()
                else:
                    self.header[str(key)] = self._value()
        if self._peek(may_end=True) in (b"{", b"["):
            raise SeveralTracesError

    def _event_blocks(self) -> Iterator[list[Event]]:
        size = BLOCK_BYTES
        for _ in self._members(b"[", b"]"):
            window = self._ahead(size)
            cut = _BETWEEN_OBJECTS.search(window, max(len(window) - 2**14, len(window) // 2))
            length = cut.start() + 1 if cut else 0
            try:
                events = _BLOCK_DECODER.decode(b"[%b]" % window[:length])
            except _REFUSED:
                events = []
            if events:
                self._position += length
                size = min(2 * size, BLOCK_BYTES)
                yield events
            elif size > _SMALL_BYTES:
                size //= 4
            else:
                yield self._tolerant_event()

    def _tolerant_event(self) -> list[Event]:
        text = json.dumps(self._value(), ensure_ascii=False)
        try:
            return [_EVENT_DECODER.decode(text.encode(errors="replace"))]
        except _REFUSED:
            self.unreadable += 1
            return []

    def _members(self, opening: bytes, closing: bytes) -> Iterator[None]:
        self._expect(opening)
        while (following := self._peek()) != closing:
            if following == b",":
                self._position += 1
            else:
                yield
        self._position += 1

    def _ahead(self, size: int) -> bytes:
        """That many bytes from the position on, or all that are left."""
        if self._position + size > len(self._data):
            self._data = self._data[self._position :] + self._file.read(max(size, BLOCK_BYTES))
            self._position = 0
        return self._data[self._position : self._position + size]

    def _peek(self, may_end: bool = False) -> bytes:
        while window := self._ahead(256):
            space = _SPACE.match(window)
            assert space is not None  # the pattern matches the empty text
            self._position += space.end()
            if space.end() < len(window):
                return window[space.end() : space.end() + 1]
        if may_end:
            return b""
        raise ValueError("it ends too early")

    def _expect(self, character: bytes) -> None:
        if self._peek() != character:
            raise ValueError(f"`{character.decode()}` is missing")
        self._position += 1

    def _value(self) -> object:
        self._peek()
        size = _SMALL_BYTES
        while size <= MAX_VALUE_BYTES:
            window = self._ahead(size)
            try:
                value, length = read_value(window)
            except IncompleteError:
                if len(window) < size:
                    raise ValueError("it ends too early") from None
                size *= 4
            else:
                self._position += length
                return value
        raise ValueError(f"one value is longer than {MAX_VALUE_BYTES >> 20} MB, the limit")
