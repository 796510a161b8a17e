"""Expands the overrides, zipped overrides and sweeps of one file into its variants."""

import fnmatch
import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from servemake.errors import InputError, nearest, suggestion
from servemake.recipes.recipe import UnusedKey
from servemake.recipes.yaml.blocks import Block, Items, Place, entries, error_at, merge
from servemake.recipes.yaml.reader import Unreadable

MAX_VARIANTS = 10_000

_PLACEHOLDER = re.compile(r"\{([\w-]+)\}")


class RawVariant(NamedTuple):
    name: str | None
    selectors: tuple[str, ...]  # srt-slurm's ways to choose it
    data: Block
    is_swept: bool = False
    unused: tuple[UnusedKey, ...] = ()


def expand(data: Block, selector: str | None) -> list[RawVariant]:
    overridden = _overrides(data, selector) if "base" in data else [RawVariant(None, (), data)]
    count = sum(math.prod(map(len, _axes(variant.data).values())) for variant in overridden)
    _limit(count, data.places.get("sweep") or next(iter(data.places.values())))
    variants = [swept for variant in overridden for swept in _sweep(variant)]
    return variants if selector is None else select(variants, selector)


def keys_beside_base(data: Block) -> list[UnusedKey]:
    """Other keys may hold anchors. One that is spelt nearly like an override is a mistake."""
    if "base" not in data:
        return []
    known = re.compile(r"anchors$|base$|schema$|sweep$|(zip_)?override_")
    others = [(str(key), place) for key, _, place in entries(data) if not known.match(str(key))]
    for key, place in others:
        prefixes = [key[: len(prefix)] for prefix in ("override_", "zip_override_")]
        for prefix in prefixes:
            if close := nearest(prefix, ["override_", "zip_override_"], cutoff=0.8):
                raise error_at(f"`{key}` is no variant. Did you mean `{close[0]}...`?", place)
    return [UnusedKey(key, "it stands outside `base`", place) for key, place in others]


def select(variants: list[RawVariant], selector: str) -> list[RawVariant]:
    if exact := [variant for variant in variants if variant.name == selector]:
        return exact
    chosen = [
        variant
        for variant in variants
        if selector in variant.selectors
        or any(fnmatch.fnmatchcase(name, selector) for name in variant.selectors)
    ]
    if not chosen:
        known = (name for variant in variants for name in variant.selectors)
        raise InputError(f"has no variant `{selector}`. {suggestion(selector, known)}")
    return chosen


def _overrides(data: Block, selector: str | None) -> list[RawVariant]:
    base = merge(_mapping(data, "base"), {})
    for shared in {"schema", "sweep"} & data.keys():
        base.put(shared, data[shared], data.places[shared])
    keys = sorted(key for key in data if str(key).startswith(("override_", "zip_override_")))
    variants: list[RawVariant] = []
    for key in keys:
        group, over = key.partition("override_")[2], _mapping(data, key)
        if key.startswith("override_"):
            variants.append(_apply(base, over, group, (key, group), keep_name="name" in over))
            continue
        count = _zip_length(over, key, data.places[key])
        _limit(len(variants) + count, data.places[key])
        for index in range(count):
            name, keep_name = f"{group}_{index}", isinstance(over.get("name"), list)
            selectors = (key, f"{key}[{index}]", name)
            variants.append(_apply(base, _slice(over, index), name, selectors, keep_name))
    names = [variant.name for variant in variants]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise error_at(f"two variants are called `{twice}`.", data.places[keys[-1]])
    is_base_chosen = selector is not None and selector.partition("+")[0] == "base"
    if not keys or (is_base_chosen and "base" not in names):
        return [RawVariant("base", ("base",), base)]
    return variants


def _apply(
    base: Block, over: Block, name: str, selectors: tuple[str, ...], keep_name: bool
) -> RawVariant:
    merged = merge(base, over)
    if not keep_name and base.get("name") is not None:
        merged["name"] = f"{base['name']}_{name}"
    return RawVariant(name, selectors, merged)


def _zip_length(over: Block, key: str, place: Place) -> int:
    lists = list(_lists(over))
    if not lists:
        raise error_at(f"`{key}` holds no list to take its variants from.", place)
    longest_key, longest, _ = max(lists, key=lambda found: found[1])
    for name, length, where in lists:
        if length == 0:
            raise error_at(f"`{name}` is an empty list in `{key}`.", where)
        if length not in (1, longest):
            raise error_at(
                f"`{name}` has {length} values, but `{longest_key}` has {longest}.", where
            )
    return longest


def _lists(block: Block) -> Iterator[tuple[object, int, Place | None]]:
    for key, value, place in entries(block):
        if isinstance(value, list):
            yield key, len(value), place
        elif isinstance(value, Block):
            yield from _lists(value)


def _slice(block: Block, index: int) -> Block:
    sliced = Block()
    for key, value, place in entries(block):
        if isinstance(value, Items):
            at = index if len(value) > 1 else 0
            sliced.put(key, value[at], value.places[at])
        else:
            sliced.put(key, _slice(value, index) if isinstance(value, Block) else value, place)
    return sliced


def _axes(data: Block) -> dict[str, Items]:
    sweep = _mapping(data, "sweep")
    for name, values, place in entries(sweep):
        if not isinstance(values, Items) or not values:
            raise error_at(f"`sweep.{name}` must be a list of one or more values.", place)
    return {str(name): values for name, values in sweep.items()}


def _sweep(variant: RawVariant) -> Iterator[RawVariant]:
    axes, data = _axes(variant.data), merge(variant.data, {"sweep": None})
    used = set(_PLACEHOLDER.findall(repr(data))) if axes else set()
    unused = tuple(
        UnusedKey(
            f"sweep.{name}",
            f'it is used nowhere, so the recipe runs once. Write "{{{name}}}" where it belongs',
            variant.data["sweep"].places.get(name),
        )
        for name in axes
        if name not in used
    )
    if not (axes := {name: values for name, values in axes.items() if name in used}):
        yield variant._replace(data=data, unused=unused)
        return
    for choice in itertools.product(*(entries(values) for values in axes.values())):
        chosen = {name: (value, at) for name, (_, value, at) in zip(axes, choice, strict=True)}
        label = "_".join(name + _text(*pair) for name, pair in chosen.items())
        filled = _map_text(data, None, _filler(chosen))[0]
        if filled.get("name") is not None:
            filled["name"] = f"{filled['name']}_{label}"
        name = label if variant.name is None else f"{variant.name}+{label}"
        yield RawVariant(name, (*variant.selectors, name), filled, True, unused)


_Written = tuple[Any, Place | None]


def _filler(chosen: dict[str, _Written]) -> Callable[[str, Place | None], _Written]:
    def replace(match: re.Match[str]) -> str:
        return _text(*chosen[match[1]]) if match[1] in chosen else match[0]

    def fill(text: str, place: Place | None) -> _Written:
        if (whole := _PLACEHOLDER.fullmatch(text)) and whole[1] in chosen:
            return chosen[whole[1]]
        return _PLACEHOLDER.sub(replace, text), place

    return fill


def _map_text(
    value: Any, place: Place | None, change: Callable[[str, Place | None], _Written]
) -> _Written:
    if isinstance(value, dict):
        block = Block()
        for key, item, where in entries(value):
            block.put(key, *_map_text(item, where, change))
        return block, place
    if isinstance(value, list):
        items = Items()
        for _, item, where in entries(value):
            items.add(*_map_text(item, where, change))
        return items, place
    return change(value, place) if isinstance(value, str) else (value, place)


def _text(value: Any, place: Place | None) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return place.text if place and place.text else str(value)


def _mapping(data: Block, key: str) -> Block:
    value = data.get(key)
    if value is not None and not isinstance(value, Block):
        raise error_at(f"`{key}` must be a mapping.", data.places[key])
    return value or Block()


def _limit(count: int, place: Place) -> None:
    if count > MAX_VARIANTS:
        raise Unreadable(f"has more than the limit of {MAX_VARIANTS:,} variants.", *place[:2])
