"""Reading the text of Python's repr as data. Nothing in it is ever run, or even compiled."""

from __future__ import annotations

import re

from pyprof.markers import Opaque

MAX_DEPTH = 64

_TOKEN = re.compile(
    r"""'[^'\\]*(?:\\.[^'\\]*)*'|"[^"\\]*(?:\\.[^"\\]*)*"|<[^<>]{0,300}>"""
    r"""|[^\s,:'"()\[\]{}]+\(?|\S""",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|.)", re.DOTALL)
_WORDS = {"None": None, "null": None, "True": True, "true": True, "False": False, "false": False}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def read_repr(text: str) -> object:
    """Dicts, lists (for tuples too), strings, numbers and constants. Anything else is Opaque.

    Raises ValueError where brackets or quotes do not match.
    """
    opened: list[tuple[str, list[object]]] = [("", [])]
    for token in _TOKEN.findall(text):
        if token in ("'", '"'):
            raise ValueError("a string is not closed")
        if token[0] in "'\"":
            opened[-1][1].append(_ESCAPE.sub(_unescaped, token[1:-1]))
        elif token[-1] in _CLOSERS:
            opened.append((token, []))
            if len(opened) > MAX_DEPTH:
                raise ValueError("it nests too deeply")
        elif token in _CLOSERS.values():
            opener, items = opened.pop()
            if _CLOSERS.get(opener[-1:]) != token:
                raise ValueError("brackets do not match")
            opened[-1][1].append(_collection(opener, items))
        elif token not in (",", ":"):
            opened[-1][1].append(_atom(token))
    if len(opened) != 1 or len(opened[0][1]) != 1:
        raise ValueError("it is not one whole value")
    return opened[0][1][0]


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1]
    if len(code) > 1:
        return chr(int(code[1:], 16))
    return {"n": "\n", "t": "\t", "r": "\r"}.get(code, code)


def _collection(opener: str, items: list[object]) -> object:
    if opener == "{":
        pairs = zip(items[::2], items[1::2], strict=False)
        return {key: value for key, value in pairs if isinstance(key, str)}
    if opener == "torch.Size(" and items:
        return items[0]
    return items if opener in _CLOSERS else Opaque(opener[:-1])


def _atom(token: str) -> object:
    if token in _WORDS:
        return _WORDS[token]
    if re.fullmatch(r"-?[0-9]{1,19}", token):
        return int(token)
    try:
        return float(token)
    except ValueError:
        return token.removeprefix("torch.") if token.startswith("torch.") else Opaque()
