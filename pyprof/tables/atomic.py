"""Writing a file so that it appears whole or not at all."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from pyprof.errors import OutputError


def cannot_write(path: Path, error: OSError) -> OutputError:
    cause = os.strerror(error.errno) if error.errno else str(error)
    return OutputError(
        f"Cannot write {path}: {cause}.",
        "Choose a folder that exists, can be written to and has room. Nothing was changed.",
    )


@contextmanager
def atomic_file(path: Path) -> Iterator[BinaryIO]:
    """A file that replaces ``path`` when the block ends well, and otherwise leaves no trace."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.tmp")
    try:
        if target.exists() and not target.is_file():
            raise OutputError(f"Cannot write {path}: it is not a plain file.", "Name a file.")
        nameless = _open_nameless(target.parent)
        with open(draft if nameless is None else nameless, "wb") as file:
            yield file
            file.flush()
            if nameless is not None:
                _give_name(nameless, draft)
        os.replace(draft, target)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _open_nameless(folder: Path) -> int | None:
    """Linux can write a file before it has a name, so that even a kill leaves nothing behind."""
    if not (hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd")):
        return None
    try:
        return os.open(folder, os.O_TMPFILE | os.O_RDWR, 0o666)
    except OSError:  # not every file system can
        return None


def _give_name(descriptor: int, path: Path) -> None:
    # With a folder's descriptor Python calls linkat, which can follow the link in /proc.
    folder = os.open("/proc/self/fd", os.O_RDONLY)
    try:
        os.link(str(descriptor), path, src_dir_fd=folder, follow_symlinks=True)
    except OSError:  # some sandboxes refuse that link
        os.lseek(descriptor, 0, os.SEEK_SET)
        with path.open("wb") as copy:
            while block := os.read(descriptor, 2**20):
                copy.write(block)
    finally:
        os.close(folder)
