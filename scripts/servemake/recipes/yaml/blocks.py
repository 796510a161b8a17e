"""Blocks are mappings and lists that remember where each of their entries was written."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from servemake.errors import InputError

Key = str | int


class Place(NamedTuple):
    path: str
    line: int
    text: str | None = None  # a scalar as written, so that the version 1.10 is not read as 1.1


class Block(dict[Any, Any]):
    __slots__ = ("places",)

    def __init__(self) -> None:
        self.places: dict[Key, Place] = {}

    def put(self, key: Key, value: Any, place: Place | None) -> None:
        self[key] = value
        if place:
            self.places[key] = place

    def child(self, key: str, place: Place | None = None) -> "Block":
        if not isinstance(self.get(key), Block):
            self.put(key, Block(), self.places.get(key, place))
        found: Block = self[key]
        return found


class Items(list[Any]):
    __slots__ = ("places",)

    def __init__(self) -> None:
        self.places: dict[Key, Place] = {}

    def add(self, value: Any, place: Place | None) -> None:
        if place:
            self.places[len(self)] = place
        self.append(value)


def error_at(cause: str, place: Place | None, source: object = None) -> InputError:
    return InputError(cause, place.path, place.line) if place else InputError(cause, source)


def place_in(container: object, key: Key) -> Place | None:
    return container.places.get(key) if isinstance(container, Block | Items) else None


def entries(container: Any) -> Iterator[tuple[Key, Any, Place | None]]:
    places = getattr(container, "places", {})
    for key, value in container.items() if isinstance(container, dict) else enumerate(container):
        yield key, value, places.get(key)


def find_place(data: Any, *keys: Key) -> Place | None:
    """Returns where this key was written or, failing that, the nearest block around it."""
    found = None
    for key in keys:
        found = place_in(data, key) or found
        try:
            data = data[key]
        except (KeyError, IndexError, TypeError):
            break
    return found


def find_value(data: Any, *keys: Key) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def located(value: Any, place: Place | None) -> Any:
    """Marks plain data as written at one place."""
    if not isinstance(value, dict) or isinstance(value, Block):
        return value
    block = Block()
    for key, item in value.items():
        block.put(key, located(item, place), place and place._replace(text=None))
    return block


def merge(base: Mapping[Any, Any], over: Mapping[Any, Any], *, null_deletes: bool = True) -> Block:
    """Mappings merge by key; lists and scalars replace."""
    merged = Block()
    merged.update(base)
    merged.places.update(getattr(base, "places", {}))
    for key, value, place in entries(over):
        if value is None and null_deletes:
            merged.pop(key, None)
        elif isinstance(value, dict) and isinstance(merged.get(key), dict):
            merged[key] = merge(merged[key], value, null_deletes=null_deletes)
        else:
            merged.places.pop(key, None)
            merged.put(key, value, place)
    return merged
