"""The Python stack behind a marker: a cheap key on every call, Frames only for a new key."""

from __future__ import annotations

import functools
import os
import sysconfig
from types import FrameType

import torch

from pyprof import markers
from pyprof.frames import Frame

MAX_FRAMES = 64

# Whether the stack is whole, then (file, line, function) from the innermost frame outwards.
StackKey = tuple[bool, tuple[tuple[str, int, str], ...]]
NO_STACK: StackKey = (False, ())


def _folder(path: str) -> str:
    return os.path.join(os.path.realpath(path), "")


_HIDDEN_FOLDERS = tuple(
    _folder(os.path.dirname(file)) for file in (torch.__file__, markers.__file__, __file__)
)
_STANDARD_LIBRARY = _folder(sysconfig.get_path("stdlib"))
_PACKAGE_FOLDER_NAMES = {"site-packages", "dist-packages"}
_GENERATED_BY_LIBRARIES = ("<frozen ", "<eval_with_key>")
# Most frames are torch's, and a set answers for them faster than a cached call does.
_hidden_files: set[str] = set()


def stack_key(frame: FrameType | None, anchor: FrameType | None) -> StackKey:
    """The user's frames from ``frame`` out to ``anchor``, where the enclosing marker's begin."""
    found: tuple[tuple[str, int, str], ...] = ()
    while frame is not anchor and frame is not None:
        file = frame.f_code.co_filename
        if file not in _hidden_files and not _is_hidden(file):
            found += ((file, frame.f_lineno, frame.f_code.co_name),)
        frame = frame.f_back
    # The stack of an autograd thread starts in the middle of the program.
    return frame is None and torch._C._current_graph_task_id() == -1, found


def frames_of(key: StackKey) -> tuple[Frame, ...]:
    return tuple(
        Frame(_absolute(file), line or 0, function, _is_library(file))
        for file, line, function in reversed(key[1][:MAX_FRAMES])
    )


@functools.lru_cache(maxsize=4096)
def _is_hidden(file: str) -> bool:
    if file.startswith("<") or not _folder(os.path.dirname(file)).startswith(_HIDDEN_FOLDERS):
        return False
    _hidden_files.add(file)
    return True


@functools.lru_cache(maxsize=4096)
def _is_library(file: str) -> bool:
    if file.startswith("<"):
        return file.startswith(_GENERATED_BY_LIBRARIES)
    folder = _folder(os.path.dirname(file))
    is_installed = not _PACKAGE_FOLDER_NAMES.isdisjoint(folder.split(os.sep))
    return is_installed or folder.startswith(_STANDARD_LIBRARY)


def _absolute(file: str) -> str:
    return file if file.startswith("<") else os.path.abspath(file)
