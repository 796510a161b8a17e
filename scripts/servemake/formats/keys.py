"""Computes the content hashes that identify deployments and points."""

import hashlib
from functools import cache
from typing import Any

import msgspec
from msgspec import Struct

from servemake.formats.points import METHOD_VERSION, Point


def point_key(deployment_key: str, point: Point) -> str:
    """A default that is spelt out, or a file that has moved, is the same point."""
    values = without_defaults(point)
    values.pop("pause_s", None)
    if "data_digest" in values:
        values |= {name: True for name in ("dataset", "trace") if name in values}
    return content_key((deployment_key, point.__struct_config__.tag, values, METHOD_VERSION))


def without_defaults(value: Struct) -> dict[str, Any]:
    """Returns the fields that are not equal to their default. msgspec would compare identity."""
    kept = {}
    for name, default in _defaults(type(value)).items():
        if (item := getattr(value, name)) != default:
            item = int(item) if isinstance(item, float) and item.is_integer() else item
            kept[name] = without_defaults(item) if isinstance(item, Struct) else item
    return kept


@cache
def _defaults(kind: type[Struct]) -> dict[str, object]:
    return {
        field.name: field.default_factory() if callable(field.default_factory) else field.default
        for field in msgspec.structs.fields(kind)
    }


def content_key(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]
