"""Defines the stored summary of one tuning: what won, what was ruled out, and what that cost."""

from datetime import datetime
from statistics import median
from typing import Literal

from msgspec import Struct

from servemake.formats.version import FORMAT


class Winner(Struct, frozen=True, kw_only=True):
    """A winner is a measured point. The figures are means over its runs."""

    name: str
    deployment_key: str
    topology: str
    gpus: int
    concurrency: int
    tok_s_per_gpu: float
    ttft_ms: float
    tpot_ms: float
    percentiles: tuple[int, int] = (50, 50)  # of those two latencies
    cost_per_m_output: float | None = None  # if cost is the goal
    is_highest_load: bool = False  # of those that it was allowed
    runs: int
    strays: int = 0  # further runs, which missed the SLO far off the trend
    checks: int = 0  # the accuracy checks that it was put through
    last_measured_at: str = ""  # tells whether its points are still the current ones
    workers: tuple[int, ...] = ()  # of each role
    busy_prefill_workers: float | None = None  # as predicted for this load
    recipe_file: str = ""  # relative to results/


class Forecast(Struct, frozen=True, kw_only=True):
    """Sets the TPOT that was predicted before a launch beside the one that was measured."""

    name: str
    concurrency: int
    predicted_ms: float
    measured_ms: float | None = None


class Tuning(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    name: str  # the model and the workload
    cluster: str = ""
    at: datetime
    goal: str  # in words
    is_frontier: bool = False
    simulated: bool = False
    state: Literal["running", "answered", "budget", "failed"]
    candidates: int
    launched: int
    dropped: list[str] = []
    failed: list[str] = []  # the candidates that crashed, or failed a check
    winners: list[Winner] = []  # one, or a frontier
    runner_up: tuple[str, float] | None = None  # its name, and the winner's lead as a share
    ruled_out: dict[str, str] = {}
    forecasts: list[Forecast] = []
    gpu_hours: float = 0
    grid_gpu_hours: float = 0  # predicted
    tolerance: float = 0.05
    chance: float = 0  # that a point beats the winner by more than the tolerance
    gain: float = 0  # the expected gain from tuning further, as a share
    next_gpu_hours: float | None = None  # of the launch that the budget did not allow

    @property
    def prediction_error(self) -> float | None:
        errors = [abs(f.predicted_ms / f.measured_ms - 1) for f in self.forecasts if f.measured_ms]
        return median(errors) if errors else None
