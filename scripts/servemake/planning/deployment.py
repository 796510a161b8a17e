"""What was deployed, in the user's terms. It is stored with results, and holds nothing private."""

import hashlib
from functools import cache
from typing import Any, Literal

import msgspec
from msgspec import Struct

from servemake.planning.points import METHOD_VERSION, Point

RoleName = Literal["prefill", "decode", "agg"]


class RoleShape(Struct, frozen=True, kw_only=True):
    name: RoleName
    workers: int
    gpus_per_worker: int
    tensor_parallel: int = 1
    pipeline_parallel: int = 1
    data_parallel: int = 1
    expert_parallel: int = 1
    dp_attention: bool = False

    @property
    def gpus(self) -> int:
        return self.workers * self.gpus_per_worker


class Slot(Struct, frozen=True, kw_only=True):
    """The GPUs that one worker holds on one node."""

    node_index: int
    role: RoleName
    worker_index: int
    gpus: tuple[int, ...]


class Deployment(Struct, frozen=True, kw_only=True):
    # Everything the user decided that affects performance, such as "decode max-num-seqs": "256".
    # The key is its hash, and the reason for staleness its diff.
    settings: dict[str, str]
    topology: str
    model: str
    precision: str
    gpu_type: str
    engine: str
    frontend: str
    image: str
    nodes: int
    gpus_per_node: int
    roles: tuple[RoleShape, ...]
    slots: tuple[Slot, ...]
    speculative: str | None = None
    faked_work: tuple[str, ...] = ()
    simulated: bool = False

    @property
    def gpus(self) -> int:
        return sum(role.gpus for role in self.roles)

    @property
    def key(self) -> str:
        return content_key(self.settings)


def point_key(deployment_key: str, point: Point) -> str:
    """A default that is spelt out, or a file that has moved, is the same point."""
    values = without_defaults(point)
    values.pop("pause_s", None)
    if "data_digest" in values:
        values |= {name: True for name in ("dataset", "trace") if name in values}
    return content_key((deployment_key, point.__struct_config__.tag, values, METHOD_VERSION))


def without_defaults(value: Struct) -> dict[str, Any]:
    """The fields that differ from their default. msgspec's omit_defaults goes by identity."""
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
