"""Runs the points of `servemake load` and prints them."""

import resource
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby

from msgspec.structs import asdict

from servemake.cli.endpoint_session import Keep, measure_load
from servemake.cli.output import print_json, print_table
from servemake.client.endpoint import Endpoint
from servemake.client.prompts.tokenizer import prompt_kind
from servemake.client.run_options import RunOptions
from servemake.client.run_point import Client
from servemake.client.telemetry.power import FEWEST_SAMPLES, LONGEST_GAP_S, PowerLog
from servemake.client.telemetry.sampling import sampled
from servemake.errors import EndpointError, InputError
from servemake.formats.points import Load
from servemake.messages import print_message
from servemake.metrics.optional import known
from servemake.metrics.summary import summarize
from servemake.metrics.telemetry import Readings, point_telemetry, telemetry_values

_MAX_OPEN_SLOTS = 16384
_TABLE = {
    "concurrency": "conc.",
    "requests": "sent",
    "failed": "failed",
    "ttft_p50_ms": "TTFT p50 ms",
    "ttft_p99_ms": "TTFT p99 ms",
    "tpot_p50_ms": "TPOT p50 ms",
    "tpot_p99_ms": "TPOT p99 ms",
    "output_tok_s": "output tok/s",
}


def open_slots(requests: int | None) -> int:
    """Returns the cap on requests in flight for an open loop, if the user set none."""
    _, files = resource.getrlimit(resource.RLIMIT_NOFILE)
    room = _MAX_OPEN_SLOTS if files == resource.RLIM_INFINITY else files - 128
    return max(1, min(requests or 1, room, _MAX_OPEN_SLOTS))


@dataclass(frozen=True)
class LoadSweep:
    max_failed_fraction: float
    stall_timeout_s: float
    processes: int | None
    gpus: int | None
    as_json: bool
    uncapped: bool  # an open loop, whose concurrency the user did not set
    keep: Keep
    metrics_url: str | None = None
    power: PowerLog | None = None

    def run(self, endpoint: Endpoint, points: list[Load], *, simulated: bool) -> bool:
        """Returns whether every point is valid."""
        client = Client(endpoint, processes=self.processes)
        client.prepare(points)
        self._check_telemetry()
        rows, names_isl = [], len({point.isl for point in points}) > 1
        try:
            for point in points:
                rows.append(row := self._measure(client, point, simulated, names_isl))
                if self.as_json:
                    print_json(row)
        finally:
            if rows and not self.as_json:
                if simulated:
                    print("These numbers are simulated.")
                for isl, alike in groupby(rows, key=lambda row: row["isl"]):
                    if names_isl:
                        print(f"{isl} tokens in")
                    print_table([*_TABLE.values(), "verdict"], map(_cells, alike))
        return all(row["valid"] for row in rows)

    def _check_telemetry(self) -> None:
        if self.metrics_url and not self._read_engine()[0]:
            raise EndpointError(f"{self.metrics_url} gives no metrics of an engine that is known.")
        deadline = time.monotonic() + LONGEST_GAP_S
        while self.power and not self.power.gpus:
            if time.monotonic() > deadline:
                raise InputError("No GPU tells its power. Is nvidia-smi or amd-smi on the PATH?")
            time.sleep(0.05)

    def _label(self, point: Load) -> str:
        return "open loop" if self.uncapped else f"concurrency {point.concurrency}"

    def _read_engine(self) -> Readings:
        if not self.metrics_url:
            return [None]
        from servemake.client.telemetry.engine_metrics import read_engine

        return [read_engine([self.metrics_url])]

    def _measure(
        self, client: Client, point: Load, simulated: bool, names_isl: bool
    ) -> dict[str, object]:
        label = f"{point.isl} tokens in, " * names_isl + self._label(point)

        def count_from_here() -> None:
            readings[:] = [self._read_engine()]

        options = RunOptions(stall_timeout_s=self.stall_timeout_s)
        with sampled(self._read_engine) as readings:
            count_from_here()
            _, records, reason = measure_load(
                client, point, label, options, count_from_here, self.max_failed_fraction
            )
        metrics = summarize(point, records)
        total = metrics.total_tok_s
        power = [(self.power, self.power.gpus)] if self.power else []
        telemetry = point_telemetry(records, ["agg"], [*readings, self._read_engine()], power)
        self.keep(point, records, telemetry)
        if told := telemetry_values(telemetry, known(asdict(metrics))):
            figures = ", ".join(f"{name} {value:.4g}" for name, value in told.items())
            print_message(f"{label}: {figures}")
        if (possible := metrics.possible_cache_hit_rate) is not None:
            hits = told.get("cache_hit_rate", metrics.cache_hit_rate)
            observed = "the server tells none" if hits is None else f"{hits:.1%} observed"
            print_message(f"{label}: cache hits: {possible:.1%} possible, {observed}")
        if power and not telemetry.watts:
            print_message(f"{label}: no energy: that takes {FEWEST_SAMPLES} samples of each GPU")
        return {
            "recipe": None,
            "topology": None,
            "model": client.endpoint.model,
            "gpus": self.gpus,
            "valid": not reason,
            "reason": reason,
            "simulated": simulated,
            **asdict(metrics),
            "concurrency": None if self.uncapped else point.concurrency,
            "rate": point.rate,
            "total_tok_s_per_gpu": total / self.gpus if total and self.gpus else None,
            **told,
            "prompts": prompt_kind(client.endpoint.tokenizer),
            "template": records.template,
            "warmup_failed": records.warmup_failed,
            "client": records.client,
            "measured_at": datetime.now(UTC).replace(microsecond=0),
        }


def _cells(row: dict[str, object]) -> list[object]:
    verdict = "valid" if row["valid"] else "INVALID"
    return [*(rounded(row[column]) for column in _TABLE), verdict]


def rounded(value: object) -> object:
    if not isinstance(value, float):
        return value
    return f"{value:,.0f}" if value >= 1000 else f"{value:.2f}"
