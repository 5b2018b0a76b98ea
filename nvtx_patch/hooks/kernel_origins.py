"""Which module each call in Inductor's generated code stems from.

Inductor knows this only while it generates the code, and its cache does not keep it. So it is noted
then, apart from the graph: nothing that is cached or hashed changes.
"""

from __future__ import annotations

import ast
import re
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import takewhile
from types import FrameType, ModuleType
from typing import Protocol, cast

from torch import fx
from torch.nn import Module

from pyprof.nvtx_patch.patching import torch_internals
from pyprof.nvtx_patch.patching.interception import Args, Kwargs
from pyprof.nvtx_patch.patching.late_imports import intercept_private, when_imported
from pyprof.nvtx_patch.patching.objects import has_type
from pyprof.nvtx_patch.patching.patches import Patches
from pyprof.nvtx_patch.patching.private_names import PrivateName

_ROOT = re.compile(r"\b([LG])\['(\w+)'\]")

# For each kernel's name, the module behind each of its calls. Modules go by Dynamo's paths, which
# start at a variable of the compiled frame: `L['self'].blocks.0`.
_Calls = dict[str, list[str | None]]


class _Lowering(Protocol):
    """Inductor's ``GraphLowering``."""

    graph: fx.Graph
    is_backward: bool
    cache_path: str


class _ExternalKernel(Protocol):
    origin_node: fx.Node | None
    origins: Iterable[fx.Node]


class _SchedulerNode(Protocol):
    # Inductor's name for the buffer or operation that is scheduled.
    node: object

    def get_nodes(self) -> Iterable[_SchedulerNode]: ...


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
                for call in ast.walk(function):
                    if isinstance(call, ast.Call):
                        name = ast.unparse(call.func).removesuffix(".run")
                        sites[name].append((function.lineno, call.lineno))
        by_line: dict[int, str | None] = {}
        for name, paths in self.calls.items():
            # Only within one function are calls written in the order in which they were reported.
            if len(sites[name]) == len(paths) and len({at for at, _ in sites[name]}) == 1:
                by_line.update(zip(sorted(line for _, line in sites[name]), paths, strict=True))
        return by_line


class KernelOrigins:
    def __init__(self) -> None:
        self._in_progress: weakref.WeakKeyDictionary[object, _Calls] = weakref.WeakKeyDictionary()
        # By the graph's identity: equal graphs of different layers share a source and a cache key.
        self._finished: dict[int, Origins] = {}

    def install(self, patches: Patches) -> None:
        def follow_reports(name: PrivateName, module: ModuleType) -> None:
            # A module that is imported late takes its reference to the patched function.
            if not hasattr(name.find(), "__wrapped__"):
                intercept_private(patches, name, self._note_call)

        for name in torch_internals.REPORT_KERNEL:
            when_imported(patches, name.module, partial(follow_reports, name))
        intercept_private(patches, torch_internals.MAKE_GRAPH, self._note_graph)

    def of(self, graph: object) -> Origins | None:
        return self._finished.get(id(graph))

    def _note_call(self, frame: FrameType, args: Args, kwargs: Kwargs) -> None:
        if (lowering := torch_internals.current_lowering()) is not None:
            schedule, name = args[:2]
            paths = self._in_progress.setdefault(lowering, {}).setdefault(str(name), [])
            paths.append(_deepest_common_path(_fx_nodes(schedule)))

    def _note_graph(self, frame: FrameType, args: Args, kwargs: Kwargs) -> None:
        graph, lowering = args[0], cast("_Lowering", args[2])
        if calls := self._in_progress.pop(lowering, None):
            fx_nodes = _function_calls(lowering.graph.nodes)
            paths = frozenset(path for fx_node in fx_nodes for path in _module_stack(fx_node))
            owner = _deepest_common_path(fx_nodes)
            origins = Origins(lowering.is_backward, lowering.cache_path, calls, paths, owner)
            self._finished[id(graph)] = origins
            weakref.finalize(graph, self._finished.pop, id(graph), None)


def _fx_nodes(schedule: object) -> Iterator[fx.Node]:
    """``schedule`` is an external kernel, or the scheduler nodes that were fused into one."""
    if hasattr(schedule, "origins"):
        kernel = cast("_ExternalKernel", schedule)
        yield from [kernel.origin_node] if kernel.origin_node else kernel.origins
        return
    for scheduler_node in cast("Iterable[_SchedulerNode | type]", schedule):
        if not isinstance(scheduler_node, type):  # classes turn a reduction on and off
            for part in scheduler_node.get_nodes():
                yield from getattr(part.node, "origins", ())


def _function_calls(fx_nodes: Iterable[fx.Node]) -> list[fx.Node]:
    return [fx_node for fx_node in fx_nodes if fx_node.op == "call_function"]


def _module_stack(fx_node: fx.Node) -> list[str]:
    stack = fx_node.meta.get("nn_module_stack") or fx_node.meta.get("fwd_nn_module_stack") or {}
    return [path for path, _ in stack.values()]


def _deepest_common_path(fx_nodes: Iterable[fx.Node]) -> str | None:
    calls = _function_calls(fx_nodes)
    # A view of another layer's output is none of that layer's work.
    work = [call for call in calls if not getattr(call.target, "is_view", False)] or calls
    levels = zip(*map(_module_stack, work), strict=False)
    common = [paths[0] for paths in takewhile(lambda paths: len(set(paths)) == 1, levels)]
    return common[-1] if common else None


def module_at(path: str, frame: FrameType) -> Module | None:
    """What ``path`` leads to from the compiled frame. Following it runs none of the user's code."""
    scope, names = _split_path(path)
    found: object = (frame.f_locals if scope == "L" else frame.f_globals).get(names[0])
    for name in names[1:]:
        if type(found) is list or type(found) is tuple:
            found = found[int(name)] if name.isdecimal() and int(name) < len(found) else None
        else:
            members = found if type(found) is dict else getattr(found, "__dict__", {})
            found = members.get(torch_internals.CHILDREN, {}).get(name, members.get(name))
    return found if has_type(found, Module) else None


@cache
def _split_path(path: str) -> tuple[str, tuple[str, ...]]:
    root = _ROOT.search(path)
    if root is None:
        return "L", ("",)
    names = re.findall(r"\w+", path[root.end() :])
    return root[1], (root[2], *(name for name in names if name != torch_internals.CHILDREN))
