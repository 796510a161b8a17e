"""Defines what the tuner is given: the candidates, what is known of them, and the goal."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from servemake.formats.deployment import RoleName, RoleShape
from servemake.planning.fit.checkpoint import Checkpoint

Settings = tuple[tuple[str, str], ...]  # names and values, such as flags and the image


class Worker(NamedTuple):
    """One kind of worker. Candidates that have the same kind share what is learnt about it."""

    role: RoleName
    gpus: int
    parallel_sizes: tuple[int, int, int, int]  # tensor, pipeline, data and expert
    settings: Settings


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A deployment with a workload."""

    name: str  # unique
    model: str
    precision: str
    gpu_type: str
    engine: str
    isl: int
    osl: int
    roles: tuple[RoleShape, ...]  # agg, or prefill and then decode
    settings: tuple[Settings, ...] = ()  # for each role, whatever else may change its speed
    checkpoint: Checkpoint | None = field(default=None, compare=False)
    most_requests: int | None = None  # that all decoding workers hold, by KV cache and batch limit
    loads: tuple[int, ...] = ()  # the concurrencies to choose from; none allows any
    lowest: int = 1
    highest: int = 8192
    idle_gpus: int = 0  # that its job holds without using them, as the rest of a node
    startup_s: float = 300
    rounds: float = 12  # the requests that each slot sends in a point, with the warm-up
    ttft_percentile: int | None = None  # at which its points tell TTFT; None is the mean
    gpu_price: float = 1  # for a goal of cost, in any unit

    @property
    def gpus(self) -> int:
        return sum(role.gpus for role in self.roles)

    @property
    def held_gpus(self) -> int:
        return self.gpus + self.idle_gpus

    @property
    def platform(self) -> tuple[str, ...]:
        return self.model, self.precision, self.gpu_type, self.engine

    @property
    def workers(self) -> tuple[Worker, ...]:
        return tuple(
            Worker(
                role.name,
                role.gpus_per_worker,
                (
                    role.tensor_parallel,
                    role.pipeline_parallel,
                    role.data_parallel,
                    role.expert_parallel,
                ),
                self.settings[index] if self.settings else (),
            )
            for index, role in enumerate(self.roles)
        )


class Measured(NamedTuple):
    """A valid point. Its latencies are at the percentiles that the goal limits, or else means.

    If its deployment is not among the candidates, as with an import, it only informs predictions.
    """

    candidate: Candidate
    concurrency: int
    ttft_ms: float
    tpot_ms: float
    requests_per_s: float
    passes: bool  # it meets the SLO
    runs: int = 1  # a winner stands for all its runs that passed, with their means
    strays: int = 0  # its other runs, which missed far off the trend

    @property
    def place(self) -> tuple[str, int]:
        return self.candidate.name, self.concurrency


class Crash(NamedTuple):
    """A failure or an invalid point that would recur."""

    candidate: Candidate
    concurrency: int = 0  # 0 if it did not start
    role: RoleName | None = None  # whose worker failed to start, if that is known
    is_own: bool = False  # it ends this candidate's launches, and says nothing about others


class Launch(NamedTuple):
    candidate: Candidate
    loads: tuple[int, ...]  # the most useful comes first
    gpu_seconds: float = 0  # expected, with the start-up


@dataclass(frozen=True, kw_only=True)
class Goal:
    kind: Literal["throughput", "cost", "frontier"] = "throughput"
    ttft_ms: float = float("inf")
    tpot_ms: float = float("inf")
    e2e_ms: float = float("inf")
    tolerance: float = 0.05  # a gain below this is not worth measuring
    runs: int = 3  # that confirm a winner
    risk: float = 0.01  # tuning ends when the chance of a greater gain is below this
    # It also ends when that chance is below this times the next launch's share of the whole grid.
    thrift: float = 1.35
