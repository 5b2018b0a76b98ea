"""Which module each call in Inductor's generated code stems from.

Inductor knows this only while it generates the code, and its cache does not keep it. So it is noted
then, apart from the graph: nothing that is cached or hashed changes.
"""

from __future__ import annotations

import ast
import re
import sys
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import takewhile
from types import FrameType
from typing import Any

from torch.nn import Module

from pyprof.nvtx_patch.patching.interception import intercepted
from pyprof.nvtx_patch.patching.late_imports import when_imported
from pyprof.nvtx_patch.patching.patches import Patches

_REPORT = "set_kernel_post_grad_provenance_tracing"
# The function's home, then the modules that take their own reference to it.
_REPORTERS = ("debug", "codegen.cpp", "codegen.triton")
_ROOT = re.compile(r"\b([LG])\['(\w+)'\]")

# For each kernel's name, the module behind each of its calls. Modules go by Dynamo's paths, which
# start at a variable of the compiled frame: `L['self'].blocks.0`.
_Calls = dict[str, list[str | None]]


@dataclass
class Origins:
    is_backward: bool
    source_file: str
    calls: _Calls
    # Every module that the graph stems from.
    paths: frozenset[str]
    # The module that all of it stems from, if there is one.
    owner: str | None

    @cached_property
    def path_by_line(self) -> dict[int, str | None]:
        with open(self.source_file, encoding="utf-8") as source:
            tree = ast.parse(source.read())
        sites = defaultdict(list)
        for function in ast.walk(tree):
            if isinstance(function, ast.FunctionDef):
                for node in ast.walk(function):
                    if isinstance(node, ast.Call):
                        name = ast.unparse(node.func).removesuffix(".run")
                        sites[name].append((function.lineno, node.lineno))
        by_line: dict[int, str | None] = {}
        for name, paths in self.calls.items():
            # Only within one function are calls written in the order in which they were reported.
            if len(sites[name]) == len(paths) and len({at for at, _ in sites[name]}) == 1:
                by_line.update(zip(sorted(line for _, line in sites[name]), paths, strict=True))
        return by_line


class KernelOrigins:
    def __init__(self) -> None:
        self._in_progress: weakref.WeakKeyDictionary[Any, _Calls] = weakref.WeakKeyDictionary()
        # By the graph's identity: equal graphs of different layers share a source and a cache key.
        self._finished: dict[int, Origins] = {}

    def install(self, patches: Patches) -> None:
        def follow_reports(module: Any) -> None:
            report = getattr(module, _REPORT, None)
            if report is not None and not hasattr(report, "__wrapped__"):
                patches.replace(module, _REPORT, intercepted(report, self._note_call))

        def follow_graphs(module: Any) -> None:
            graph = module.CompiledFxGraph
            patches.replace(graph, "__init__", intercepted(graph.__init__, self._note_graph))

        for name in _REPORTERS:
            when_imported(patches, f"torch._inductor.{name}", follow_reports)
        when_imported(patches, "torch._inductor.output_code", follow_graphs)

    def of(self, graph: object) -> Origins | None:
        return self._finished.get(id(graph))

    def _note_call(self, frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        lowering = sys.modules["torch._inductor.virtualized"].V.graph
        schedule, name = args[:2]
        calls = self._in_progress.setdefault(lowering, {})
        calls.setdefault(name, []).append(_deepest_common_path(_graph_nodes(schedule)))

    def _note_graph(self, frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        graph, _, lowering = args[:3]
        if calls := self._in_progress.pop(lowering, None):
            nodes = [node for node in lowering.graph.nodes if node.op == "call_function"]
            paths = frozenset(path for node in nodes for path in _module_stack(node))
            owner = _deepest_common_path(nodes)
            origins = Origins(lowering.is_backward, lowering.cache_path, calls, paths, owner)
            self._finished[id(graph)] = origins
            weakref.finalize(graph, self._finished.pop, id(graph), None)


def _graph_nodes(schedule: Any) -> Iterator[Any]:
    """``schedule`` is an external kernel, or the scheduler's nodes that were fused into one."""
    if hasattr(schedule, "origins"):
        yield from [schedule.origin_node] if schedule.origin_node else schedule.origins
        return
    for scheduled in schedule:
        if not isinstance(scheduled, type):  # the marks that turn a reduction on and off
            for part in scheduled.get_nodes():
                yield from getattr(part.node, "origins", ())


def _module_stack(node: Any) -> list[str]:
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    return [path for path, _ in stack.values()]


def _deepest_common_path(nodes: Iterable[Any]) -> str | None:
    calls = [node for node in nodes if node.op == "call_function"]
    # A view of another layer's output is none of that layer's work.
    work = [node for node in calls if not getattr(node.target, "is_view", False)] or calls
    levels = zip(*map(_module_stack, work), strict=False)
    common = [paths[0] for paths in takewhile(lambda paths: len(set(paths)) == 1, levels)]
    return common[-1] if common else None


def module_at(path: str, frame: FrameType) -> Module | None:
    """What ``path`` leads to from the compiled frame. Following it runs none of the user's code."""
    scope, names = _steps(path)
    found: Any = frame.f_locals if scope == "L" else frame.f_globals
    found = found.get(names[0])
    for name in names[1:]:
        if type(found) in (list, tuple):
            found = found[int(name)] if name.isdecimal() and int(name) < len(found) else None
        else:
            members = found if type(found) is dict else getattr(found, "__dict__", {})
            found = members.get("_modules", {}).get(name, members.get(name))
    return found if issubclass(type(found), Module) else None


@cache
def _steps(path: str) -> tuple[str, tuple[str, ...]]:
    root = _ROOT.search(path)
    if root is None:
        return "L", ("",)
    names = re.findall(r"\w+", path[root.end() :])
    return root[1], (root[2], *(name for name in names if name != "_modules"))
