"""Which GPU each process's device numbers stand for."""

from __future__ import annotations

from pyprof.parsers.raw.devices import Device, device_from
from pyprof.parsers.readers.database import Database
from pyprof.tables.rows import NONE

_GPUS = "TARGET_INFO_GPU"
_SPECIFICATIONS = (
    "name",
    "computeMajor",
    "computeMinor",
    "smCount",
    "clockRate",
    "totalMemory",
    "memoryBandwidth",
)


def read_devices(database: Database) -> dict[tuple[int, int], Device]:
    """Devices by (pid, number). A kernel's deviceId is its process's CUDA ordinal, not a GPU id."""
    if "smCount" not in database.columns(_GPUS):
        return _read_2020_devices(database)
    rows = database.select(_GPUS, "id", "cuDevice", *_SPECIFICATIONS)
    by_id = {row[0]: device_from(*row[2:]) for row in rows}
    devices = {(NONE, gpu): device for gpu, device in by_id.items()}
    # Windows also lists other makers' adapters, with zeros throughout.
    cuda_rows = [row for row in rows if row[1] is not None and by_id[row[0]].compute_major]
    if len({row[1] for row in cuda_rows}) == len(cuda_rows):
        devices.update({(NONE, row[1]): by_id[row[0]] for row in cuda_rows})
    for pid, number, gpu in database.select("TARGET_INFO_CUDA_DEVICE", "pid", "cudaId", "gpuId"):
        if gpu in by_id:
            devices[pid, number] = by_id[gpu]
    return devices


def _read_2020_devices(database: Database) -> dict[tuple[int, int], Device]:
    names = {
        old if new is None else new: name
        for new, old, name in database.select(_GPUS, "id", "deviceId", "name")
    }
    devices = {(NONE, number): device_from(name) for number, name in names.items()}
    # This table's bandwidth is left out: it has been seen to be wrong.
    for number, major, minor, sms, clock_khz in database.select(
        "TARGET_INFO_CUDA_GPU",
        *("deviceId", "computeCapabilityMajor", "computeCapabilityMinor"),
        *("numMultiprocessors", "coreClockRate"),
    ):
        clock_hz = clock_khz * 1000 if isinstance(clock_khz, int) else None
        devices[NONE, number] = device_from(names.get(number), major, minor, sms, clock_hz)
    return devices
