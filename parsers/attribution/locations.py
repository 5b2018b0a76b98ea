"""Where in the program a range is: its layer and its call stack, joined from the markers' pieces."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from pyprof.frames import Frame, innermost_outside_python, innermost_user_frame, stack_text
from pyprof.parsers.raw.events import integer_or_none
from pyprof.parsers.raw.labels import Label, LabelKind, per_label
from pyprof.tables.rows import NONE, Array, Interner, map_distinct

_MOST_FRAMES = 256


@dataclass(frozen=True)
class Location:
    layer: str | None = None
    layer_type: str | None = None
    model: int | None = None
    frames: tuple[Frame, ...] = ()

    @cached_property
    def columns(self) -> tuple[str | int | None, ...]:
        """layer, layer_type, model, file, line, inner_file, inner_line and stack."""
        found = innermost_user_frame(self.frames), innermost_outside_python(self.frames)
        own, inner = ((f.file, f.line or None) if f else (None, None) for f in found)
        return self.layer, self.layer_type, self.model, *own, *inner, stack_text(self.frames)


NOWHERE = Location()


def _enclosing_layers(layer: str | None) -> list[str | None]:
    parts = layer.split(".") if layer else []
    return [".".join(parts[:length]) or None for length in range(len(parts), -1, -1)]


def _distance(location: Location, other: Location) -> tuple[bool, int, str]:
    pairs = enumerate(zip(location.frames, other.frames, strict=False))
    shared = next((depth for depth, (a, b) in pairs if a != b), len(location.frames))
    return location.model != other.model, -shared, repr(location.columns)


class Locations:
    """Ids for locations, which hold across pieces."""

    def __init__(self, labels: list[Label]) -> None:
        self._locations: Interner[Location] = Interner()
        self._sites: Interner[Label] = Interner()
        # A site is what a label adds to the location around it: a layer, frames or both.
        # Shapes play no part, so sites are few. NONE for a label that adds nothing.
        self.site = per_label(labels, self._site_of, np.int32)
        self._enter = cache(self._enter_uncached)
        self._visited: defaultdict[tuple[str | None, object], set[int]] = defaultdict(set)

    def __getitem__(self, location: int) -> Location:
        return self._locations.get(location) or NOWHERE

    def _site_of(self, label: Label) -> int:
        if label.kind in (LabelKind.MODULE, LabelKind.LAYER):
            return self._sites(label)
        # Work that is done for a layer outside its call, as by compiled code or FSDP.
        if label.kind in (LabelKind.OP, LabelKind.NODE) and (layer := label.attr("layer")):
            attrs = json.dumps({name: label.attr(name) for name in ("type", "model")})
            return self._sites(
                Label(
                    LabelKind.MODULE, str(layer), None, label.frames, label.whole_stack, attrs=attrs
                )
            )
        if label.frames or label.whole_stack:
            return self._sites(Label(LabelKind.FRAMES, "", None, label.frames, label.whole_stack))
        return NONE

    def _enter_uncached(self, outer_id: int, site_id: int, is_recomputed: int) -> int:
        if site_id == NONE:
            return outer_id
        outer, site = self[outer_id], self._sites[site_id]
        is_absolute = site.kind is LabelKind.MODULE and not site.relative
        landmark = site.frames[-1:] if site.kind is LabelKind.FRAMES else site.name
        if is_recomputed:
            for layer in [None] if is_absolute else _enclosing_layers(outer.layer):
                if visited := self._visited.get((layer, landmark)):
                    return min(visited, key=lambda location: _distance(self[location], outer))
            outer = (
                replace(outer, layer=None, layer_type=None, model=None) if site.relative else outer
            )
        location = self._locations(self._entered(outer, site))
        if not is_recomputed:
            self._visited[None if is_absolute else outer.layer, landmark].add(location)
        return location

    @staticmethod
    def _entered(outer: Location, site: Label) -> Location:
        frames = site.frames if site.whole_stack else outer.frames + site.frames
        location = replace(outer, frames=frames[-_MOST_FRAMES:])
        if site.kind is not LabelKind.FRAMES:
            name = site.name.removeprefix("layer:") if site.kind is LabelKind.LAYER else site.name
            nested = site.relative and outer.layer
            layer_type, model = site.attr("type"), site.attr("model")
            if not nested and site.attr("instance") is not None:  # a root goes by its class
                name, model = str(layer_type), site.attr("instance")
            location = replace(
                location,
                layer=f"{outer.layer}.{name}"[-4000:] if nested else name,
                layer_type=layer_type if isinstance(layer_type, str) else None,
                model=outer.model if nested else integer_or_none(model) or 0,
            )
        return location

    def resolve(
        self, site: Array, outer_row: Array, outer_location: Array, recomputed: Array
    ) -> Array:
        """Each row's location: its site entered from another row's, or else from a given one.

        Recomputation starts inside whichever node first needs it, and that may be of another layer.
        So such a row takes the location that its site had in the forward pass, nearest to the node's.

        All arrays are padded for NONE, and following ``outer_row`` always ends at NONE.
        """
        location = np.full(len(site), NONE)
        done = (site == NONE) & (outer_row == NONE)
        location[done] = outer_location[done]
        waiting = np.flatnonzero(~done)
        while len(waiting):
            is_ready = done[outer_row[waiting]]
            if (is_ready & ~recomputed[waiting]).any():
                is_ready &= ~recomputed[waiting]
            if not is_ready.any():  # only times that cannot be right make a cycle
                break
            rows, waiting = waiting[is_ready], waiting[~is_ready]
            outer = np.where(
                outer_row[rows] == NONE, outer_location[rows], location[outer_row[rows]]
            )
            location[rows] = map_distinct(self._enter, outer, site[rows], recomputed[rows])
            done[rows] = True
        return location
