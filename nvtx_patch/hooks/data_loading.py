"""A range around the wait for each batch."""

from __future__ import annotations

from types import FrameType
from typing import Any

from torch.utils.data.dataloader import _BaseDataLoaderIter

from pyprof.markers import Kind
from pyprof.nvtx_patch.marking.marker_writer import Attributes, Recorder
from pyprof.nvtx_patch.patching.interception import End, intercepted
from pyprof.nvtx_patch.patching.patches import Patches


def install(patches: Patches, recorder: Recorder) -> None:
    def begin(frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> End | None:
        if not recorder.is_recording():
            return None
        return recorder.begin(Kind.DATA, "DataLoader", _configuration(args[0]), frame)

    next_batch = intercepted(_BaseDataLoaderIter.__next__, begin)
    patches.replace(_BaseDataLoaderIter, "__next__", next_batch)


def _configuration(batches: _BaseDataLoaderIter) -> Attributes:
    batch_size = getattr(batches._index_sampler, "batch_size", None)
    prefetch_factor = getattr(batches, "_prefetch_factor", None)
    return (
        ("num_workers", int(batches._num_workers)),
        ("batch_size", batch_size if isinstance(batch_size, int) else None),
        ("pin_memory", bool(batches._pin_memory)),
        ("prefetch_factor", None if prefetch_factor is None else int(prefetch_factor)),
        ("persistent_workers", bool(batches._persistent_workers)),
    )
