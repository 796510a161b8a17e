"""Converts YAML to typed structs. Loose spellings are coerced, and mistakes get file and line."""

import contextlib
import functools
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from servemake.errors import InputError
from servemake.recipes.yaml.blocks import Block, Items, Place, entries
from servemake.recipes.yaml.reader import Document, read_document

T = TypeVar("T")

_SCALAR_TYPES: dict[type, type] = {
    inspect.BoolType: bool,
    inspect.IntType: int,
    inspect.FloatType: float,
    inspect.StrType: str,
}


def read_struct(path: Path, kind: type[T]) -> T:
    document = read_document(path)
    refuse_duplicates(document)
    return convert_struct(document.data, kind, path)


def refuse_duplicates(document: Document) -> None:
    for key, first, second, differs in document.duplicates:
        if differs:
            cause = f"`{key}` is already set on line {first.line}."
            raise InputError(cause, document.path, second.line)


def convert_struct(data: Any, kind: type[T], source: object) -> T:
    """`source` names the origin of data that does not remember its own."""
    return validate(coerce(data, kind), kind, source)


def coerce(data: Any, kind: type) -> Any:
    """Returns a copy in which "8" is 8 where a number is due, and 1.10 is "1.10" where text is."""
    return _shape_of(kind).coerce({} if data is None else data, None)


def validate(data: Any, kind: type[T], source: object) -> T:
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        # jsonschema is slow, but it tells exactly which key is wrong.
        from servemake.recipes.yaml.violations import explain

        raise explain(data, kind, source) or InputError(f"{error}.", source) from None


@functools.cache
def _shape_of(kind: type) -> "_Shape":
    return _Shape(inspect.type_info(kind))


class _Shape:
    """A shape describes the values that one type accepts. It is computed once for each type."""

    def __init__(self, info: inspect.Type) -> None:
        self.fields: dict[str, _Shape] | None = None
        self.values: _Shape | None = None
        self.items: _Shape | None = None
        self.scalars: list[type] = []
        self.words: dict[str, Any] = {}
        self.nullable = self.anything = False
        self._include(info)

    def _include(self, info: inspect.Type) -> None:
        match info:
            case inspect.Metadata():
                self._include(info.type)
            case inspect.UnionType():
                for option in info.types:
                    self._include(option)
            case inspect.StructType():
                self.fields = {field.encode_name: _Shape(field.type) for field in info.fields}
            case inspect.DictType():
                self.values = _Shape(info.value_type)
            case inspect.CollectionType():
                self.items = _Shape(info.item_type)
            case inspect.LiteralType():
                self.words |= {str(word).lower(): word for word in info.values}
            case inspect.NoneType():
                self.nullable = True
            case _ if type(info) in _SCALAR_TYPES:
                self.scalars.append(_SCALAR_TYPES[type(info)])
            case _:
                self.nullable = self.anything = True
                self.values = self.items = self

    def coerce(self, value: Any, place: Place | None) -> Any:
        if isinstance(value, dict):
            return self._mapping(value)
        if isinstance(value, list | tuple):
            return self._list(value)
        if self.anything or type(value) in self.scalars:
            return value
        if value is None:
            return "" if str in self.scalars and not self.nullable else None
        return self._scalar(value, place)

    def _mapping(self, value: dict[Any, Any]) -> Any:
        if self.fields is None and self.values is None:
            return value
        block = Block()
        for key, item, place in entries(value):
            key = key if self.anything else str(key)
            shape = self.values if self.fields is None else self.fields.get(str(key))
            if shape is None:
                block.put(key, item, place)
            elif item is not None or shape.nullable or self.fields is None:
                block.put(key, shape.coerce(item, place), place)
        return block

    def _list(self, value: Any) -> Any:
        if self.items is None:
            return value
        items = Items()
        for _, item, place in entries(value):
            items.add(self.items.coerce(item, place), place)
        return items

    def _scalar(self, value: Any, place: Place | None) -> Any:
        text = place.text if place and place.text and not isinstance(value, str) else str(value)
        if text.lower() in self.words:
            return self.words[text.lower()]
        for kind in self.scalars:
            if kind is not str:
                with contextlib.suppress(msgspec.ValidationError):
                    return msgspec.convert(value, kind, strict=False)
        if str in self.scalars:
            return text
        if self.items and not self.scalars:
            return [self.items.coerce(value, place)]
        return value
