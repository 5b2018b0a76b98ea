"""Turning correlated rows, which are all ids, into the Arrow tables of the schema."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from pyprof import cost
from pyprof.parsers.attribution.context import Carried
from pyprof.parsers.attribution.piece import RANGE_KINDS
from pyprof.parsers.raw.labels import IGNORED, Label
from pyprof.parsers.raw.trace import CopyDetail, KernelDetail, MemoryDetail, RawTrace, SyncDetail
from pyprof.tables import schema
from pyprof.tables.arrays import coded, from_numpy
from pyprof.tables.rows import NONE, Array, Rows, combinations, map_distinct
from pyprof.tables.schema import MATRIX_CATEGORIES

Columns = dict[str, pa.Array]


class Columnist:
    """Each distinct id is looked up once, and strings stay dictionary-encoded."""

    def __init__(self, raw: RawTrace, carried: Carried, rules: cost.KernelRules) -> None:
        self._raw = raw
        self._carried = carried
        self._facts_of = cache(rules.describe)
        self._arguments = cache(self._describe_arguments)

    def table(self, table: schema.Table, rows: Rows) -> pa.Table:
        build: Callable[[Rows], Columns] = getattr(self, f"_{table.name}")
        columns = {**self._thread(rows), **build(rows)}
        return pa.Table.from_arrays([columns[c.name] for c in table.columns], schema=table.arrow)

    def multiplies(self, detail: Array) -> Array:
        """Whether each kernel is of a kind that does matrix multiplication."""

        def judge(identifier: int) -> bool:
            facts = self._facts_of(self._detail(identifier, KernelDetail).name)
            return facts.category in MATRIX_CATEGORIES or bool(facts.tensor_core)

        return map_distinct(judge, detail).astype(bool)

    def _label(self, identifier: int) -> Label:
        return IGNORED if identifier == NONE else self._raw.labels[identifier]

    def _detail(self, identifier: int, kind: type[Any]) -> Any:
        detail = self._raw.details[identifier]
        assert isinstance(detail, kind)
        return detail

    def _kernels(self, rows: Rows) -> Columns:
        def identity(detail: int) -> Sequence[Any]:
            kernel = self._detail(detail, KernelDetail)
            facts = self._facts_of(kernel.name)
            return (
                *(facts.short_name, kernel.name, facts.category),
                *(_json(kernel.grid), _json(kernel.block)),
                *(kernel.registers, kernel.shared_memory_bytes),
                *(facts.tensor_core, facts.reason, facts.precision),
            )

        names = (
            "kernel kernel_name category grid block registers_per_thread shared_memory_bytes "
            "tensor_core tensor_core_reason precision"
        )
        eligibility = ("process", "device", "detail", "price", "call_label", "python_label")
        return {
            **self._on_gpu(rows),
            **_look_up(names, identity, rows["detail"]),
            **_look_up("tensor_core_eligible", self._eligible, *(rows[n] for n in eligibility)),
            **_numbers(rows, "flops", "bytes", "cost_op_id"),
        }

    def _eligible(
        self, process: int, device: int, detail: int, price: int, call: int, python: int
    ) -> tuple[bool | None]:
        facts = self._facts_of(self._detail(detail, KernelDetail).name)
        if facts.tensor_core:
            return (True,)
        family = self._carried.prices[price].family
        if family is None or facts.category in MATRIX_CATEGORIES:
            family = None if facts.category == "other" else facts.category
        dtypes = self._dtypes(call, python) or [None]
        capability = self._raw.device(process, device).capability
        return (cost.tensor_core_eligible(family, dtypes[0] or facts.precision, capability),)

    def _ops(self, rows: Rows) -> Columns:
        return {
            **self._on_cpu(rows),
            **self._context(rows),
            **_numbers(rows, "parent_id", "flops", "bytes", sequence_nr="seq"),
            **_numbers(
                rows, cpu_self_ns="cpu_self", gpu_time_ns="gpu_time", gpu_self_ns="gpu_self"
            ),
            **_look_up("category", lambda p: (self._carried.prices[p].family,), rows["price"]),
        }

    def _copies(self, rows: Rows) -> Columns:
        def describe(detail: int) -> Sequence[Any]:
            copy = self._detail(detail, CopyDetail)
            return copy.direction, copy.pageable

        return {**self._memsets(rows), **_look_up("direction pageable", describe, rows["detail"])}

    def _memsets(self, rows: Rows) -> Columns:
        return {**self._on_gpu(rows), **_numbers(rows, bytes="size")}

    def _graph_replays(self, rows: Rows) -> Columns:
        return self._on_gpu(rows)

    def _syncs(self, rows: Rows) -> Columns:
        def describe(detail: int) -> Sequence[Any]:
            sync = self._detail(detail, SyncDetail)
            return sync.call, sync.kind

        described = _look_up("call kind", describe, rows["detail"])
        return {**self._on_cpu(rows), **self._context(rows), **described}

    def _memory(self, rows: Rows) -> Columns:
        def describe(detail: int, place: int) -> Sequence[Any]:
            block = self._detail(detail, MemoryDetail)
            owner = block if block.layer else self._carried.places[place]
            return block.location, block.source, block.holds, block.name, owner.layer, owner.model

        is_free = map_distinct(lambda d: self._detail(d, MemoryDetail).is_free, rows["detail"])
        return {
            **self._context(rows),
            **_look_up(
                "location source holds name layer model", describe, rows["detail"], rows["place"]
            ),
            **_numbers(rows, address="stream"),
            "start_ns": from_numpy(rows["start"]),
            "bytes": from_numpy(np.where(is_free, -rows["size"], rows["size"])),
        }

    def _ranges(self, rows: Rows) -> Columns:
        def describe(identifier: int) -> Sequence[Any]:
            label = self._label(identifier)
            attrs = None if label.attrs == "{}" else label.attrs
            return RANGE_KINDS[label.role], label.name or RANGE_KINDS[label.role], attrs

        return {
            **self._on_cpu(rows),
            **self._place(rows),
            **_numbers(rows, "step"),
            **_look_up("kind name params", describe, rows["label"]),
        }

    def _thread(self, rows: Rows) -> Columns:
        def identify(process: int) -> Sequence[Any]:
            return self._carried.survey.processes[process].rank, self._raw.pid(process)

        return {
            **_look_up("rank pid", identify, rows["process"]),
            "tid": from_numpy(rows["thread"] & 0xFFFFFFFF, rows["thread"] != NONE),
        }

    def _on_cpu(self, rows: Rows) -> Columns:
        return {"start_ns": from_numpy(rows["start"]), "end_ns": from_numpy(rows["end"])}

    def _on_gpu(self, rows: Rows) -> Columns:
        launched = rows["thread"] != NONE
        return {
            **self._context(rows),
            **_numbers(rows, "device", "stream", correlation_id="correlation"),
            "start_ns": from_numpy(rows["start"]),
            "duration_ns": from_numpy(rows["end"] - rows["start"]),
            "launch_ns": from_numpy(rows["launch"], launched),
            "launch_duration_ns": from_numpy(rows["launch_end"] - rows["launch"], launched),
        }

    def _place(self, rows: Rows) -> Columns:
        return _look_up(
            "layer layer_type model file line stack",
            lambda place: self._carried.places[place].columns,
            rows["place"],
        )

    def _context(self, rows: Rows) -> Columns:
        def name(label: int) -> Sequence[Any]:
            return (self._label(label).name or None,)

        def phase(code: int) -> Sequence[Any]:
            return (None if code == NONE else schema.PHASES[code],)

        calls = rows["call_label"], rows["python_label"]
        return {
            **self._place(rows),
            **_numbers(rows, "step", "op_id", "forward_op_id"),
            **_look_up("phase", phase, rows["phase"]),
            **_look_up("op", name, rows["label"]),
            **_look_up("node", lambda node: (self._label(node).attr("node"),), rows["node_label"]),
            **_look_up("forward_op", name, rows["forward_label"]),
            **_look_up("input_shapes input_dtypes params", self._arguments, *calls),
            **_look_up("ranges", lambda path: (self._carried.paths.text(path),), rows["path"]),
        }

    def _describe_arguments(self, label: int, python_label: int) -> Sequence[Any]:
        call = self._label(label).call
        if call is None or call.args is None:
            return None, None, None
        shapes = [tensor.shape for tensor in call.tensors()]
        params = cost.named_params(call)
        return _json(shapes), _json(self._dtypes(label, python_label)), _json(params or None)

    def _dtypes(self, label: int, python_label: int) -> list[str | None] | None:
        """emit_nvtx has no dtypes, but a matrix operator computes in that of the call around it."""
        call, outer = self._label(label).call, self._label(python_label).call
        dtypes = [tensor.dtype for tensor in call.tensors()] if call else []
        if call is None or not dtypes or any(dtypes):
            return dtypes if call else None
        shared = {tensor.dtype for tensor in outer.tensors()} - {"bool"} if outer else set()
        if len(shared) == 1 and cost.op_family(call.name) in MATRIX_CATEGORIES:
            return [*shared] * len(dtypes)
        return None


def _json(value: object) -> str | None:
    return None if value is None else json.dumps(value, default=str)


def _numbers(rows: Rows, *same: str, **renamed: str) -> Columns:
    sources = {**dict(zip(same, same, strict=True)), **renamed}
    return {
        name: from_numpy(rows[source].astype(np.int64, copy=False), rows[source] != NONE)
        for name, source in sources.items()
    }


_TYPES = {field.name: field.type for table in schema.TABLES.values() for field in table.arrow}


def _look_up(names: str, describe: Callable[..., Sequence[Any]], *ids: Array) -> Columns:
    """The columns in ``names``, which ``describe`` gives for each distinct row of ``ids``."""
    codes, distinct = combinations(*ids)
    described = [describe(*row) for row in distinct]
    return {
        name: coded([row[position] for row in described], _TYPES[name], codes)
        for position, name in enumerate(names.split())
    }
