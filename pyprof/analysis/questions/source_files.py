"""The user's source files. A trace names them, so only Python files under the root are read."""

from __future__ import annotations

import json
from collections.abc import Iterable
from importlib.util import decode_source
from pathlib import Path, PurePosixPath

_MOST_BYTES_A_FILE = 500_000
_MOST_BYTES = 3_000_000


def read_sources(files: Iterable[str], root: Path, process_params: Iterable[str]) -> dict[str, str]:
    """Each readable file's text, by its name in the trace.

    A file under the folder in which the program ran is also looked for under ``root``, so that a
    trace from a cluster can be read beside a local checkout.
    """
    root = root.resolve()
    folders = {str(json.loads(params).get("cwd")) for params in process_params}
    texts, room = {}, _MOST_BYTES
    for file in files:
        named = PurePosixPath(file)
        moved = (
            named.relative_to(folder) for folder in sorted(folders) if named.is_relative_to(folder)
        )
        text = next(filter(None, (_read(root / path, root) for path in (named, *moved))), None)
        if text is not None and len(text) <= room:
            texts[file], room = text, room - len(text)
    return texts


def _read(path: Path, root: Path) -> str | None:
    try:
        path = path.resolve()
        is_source = path.suffix == ".py" and path.is_relative_to(root) and path.is_file()
        fits = is_source and path.stat().st_size <= _MOST_BYTES_A_FILE
        return decode_source(path.read_bytes()) if fits else None
    except (OSError, ValueError, SyntaxError, RuntimeError):
        return None
