"""Unpacking a compressed trace into a scratch folder, within a stated limit."""

from __future__ import annotations

import bz2
import errno
import gzip
import lzma
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path

import pyarrow as pa

from pyprof.errors import InputError, OutputError

# Real traces shrink 5 to 40 times. A file that shrank far more is damaged, or a bomb.
MAX_RATIO = 200
ALWAYS_ALLOWED_BYTES = 256 * 2**20

_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException)


@dataclass(frozen=True)
class _Compression:
    suffix: str
    magic: bytes
    open: Callable[[Path], BufferedIOBase]


_COMPRESSIONS = (
    _Compression(".gz", b"\x1f\x8b", gzip.GzipFile),
    _Compression(".bz2", b"BZh", bz2.BZ2File),
    _Compression(".xz", b"\xfd7zXZ\0", lzma.LZMAFile),
    _Compression(
        ".zst", b"\x28\xb5\x2f\xfd", lambda path: pa.input_stream(str(path), compression="zstd")
    ),
)
COMPRESSED_SUFFIXES = tuple(compression.suffix for compression in _COMPRESSIONS)


def is_compressed(head: bytes) -> bool:
    return any(head.startswith(compression.magic) for compression in _COMPRESSIONS)


def _open(path: Path, head: bytes) -> BufferedIOBase:
    return next(c for c in _COMPRESSIONS if head.startswith(c.magic)).open(path)


def unpacked_head(path: Path, head: bytes) -> bytes:
    try:
        with _open(path, head) as source:
            return bytes(source.read(len(head)))
    except _DAMAGE:
        return b""


def unpack(path: Path, head: bytes, folder: Path) -> Path:
    limit = max(MAX_RATIO * path.stat().st_size, ALWAYS_ALLOWED_BYTES)
    unpacked = folder / Path(path.name).stem
    try:
        with _open(path, head) as source, unpacked.open("wb") as target:
            while block := source.read(2**22):
                if target.tell() + len(block) > limit:
                    raise InputError(
                        f"{path} unpacks to more than {MAX_RATIO} times its size, the limit.",
                        "If it really is a trace, unpack it yourself and pass the result.",
                    )
                target.write(block)
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OutputError(
                f"There is no room in {folder.parent} to unpack {path}.",
                "Set TMPDIR to a larger disk.",
            ) from error
        raise InputError(
            f"{path} is cut short or damaged: {error}.", "Copy or compress it again."
        ) from error
    return unpacked
