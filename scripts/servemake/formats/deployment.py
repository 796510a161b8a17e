"""Describes what was deployed, in the user's terms. It is stored with results."""

from typing import Literal

from msgspec import Struct

from servemake.formats.keys import content_key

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
    """A slot is the GPUs that one worker holds on one node."""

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
    stated_gpus: dict[RoleName, int] = {}  # of an endpoint, whose workers are not known

    @property
    def is_endpoint(self) -> bool:
        return not self.roles

    @property
    def gpus_by_role(self) -> dict[RoleName, int]:
        return {role.name: role.gpus for role in self.roles} | self.stated_gpus

    @property
    def gpus(self) -> int:
        return sum(self.gpus_by_role.values())

    @property
    def held_gpus(self) -> int:
        """A job holds whole nodes, so it also pays for the GPUs that no worker uses."""
        return self.nodes * self.gpus_per_node

    @property
    def cluster(self) -> str:
        return self.settings.get("cluster", "")

    @property
    def key(self) -> str:
        return content_key(self.settings)
