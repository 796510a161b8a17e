"""Finds the role that limits a disaggregated deployment, and the ratio that balances both."""

import math
from collections.abc import Iterator
from itertools import count
from typing import Literal, NamedTuple

from servemake.analysis.ranking import Group
from servemake.formats.deployment import RoleShape
from servemake.metrics.tables import STEADY, Row, Series
from servemake.planning.flags import BATCH_LIMITS

_NEEDED = {"requests_s", "ttft_p50_ms", "tpot_p50_ms", "osl_mean"}
_SATURATED = 0.2  # throughput grows by less than this share of the growth of the load
_DOMINANT = 0.75  # of the added latency


class Bottleneck(NamedTuple):
    series: Series
    side: Literal["prefill", "decode", "batch cap", "both", "neither"]
    lower: Row
    upper: Row

    @property
    def sentence(self) -> str:
        def grew(column: str) -> str:
            return f"{self.upper.values[column] / self.lower.values[column] - 1:+z.0%}"

        gain = _request_rate(self.upper) / _request_rate(self.lower) - 1
        verdict = {
            "prefill": "prefill or KV transfer is the bottleneck",
            "decode": "decode is the bottleneck",
            "batch cap": "the cap on the decode batch is the bottleneck",
            "both": "saturated, with both sides slowing down",
            "neither": "not saturated yet",
        }[self.side]
        return (
            f"{verdict}. From concurrency {self.lower.concurrency:,} to {self.upper.concurrency:,},"
            f" throughput {gain:+z.0%}, TTFT {grew('ttft_p50_ms')},"
            f" TPOT {grew('tpot_p50_ms')}."
        )


def bottlenecks(group: Group) -> list[Bottleneck]:
    return [one for series in group.series if (one := _bottleneck(series))]


def matched_ratios(found: list[Bottleneck]) -> Iterator[str]:
    """In one run both roles pass the same requests, so each rate needs a run that it limited."""
    best: dict[tuple[object, ...], dict[str, tuple[float, Bottleneck]]] = {}
    for one in found:
        roles = _roles(one.series)
        if one.side in roles and (deployment := one.series.deployment):
            sizes = roles["prefill"].gpus_per_worker, roles["decode"].gpus_per_worker
            sides = best.setdefault((*sizes, deployment.gpu_type, deployment.engine), {})
            rate = max(map(_request_rate, (one.lower, one.upper)))
            rate /= roles[one.side].workers
            if one.side not in sides or rate > sides[one.side][0]:
                sides[one.side] = rate, one
    for (prefill_gpus, decode_gpus, *_), sides in best.items():
        if len(sides) == 2:
            (prefill, first), (decode, second) = sides["prefill"], sides["decode"]
            yield (
                f"A saturated {prefill_gpus}-GPU prefill worker served {prefill:.3g} requests/s"
                f" ({first.series.name}) and a saturated {decode_gpus}-GPU decode worker"
                f" {decode:.3g} ({second.series.name}, at a TPOT of"
                f" {second.upper.values['tpot_p50_ms']:.0f} ms). Their rates match at"
                f" {decode / prefill:.2f} prefill workers for each decode worker, "
                f"about {_shape(decode / prefill)}."
            )


def _shape(ratio: float) -> str:
    """Returns the fewest workers that come within 15% of the ratio."""
    shapes = ((round(ratio * decode), decode) for decode in count(1))
    return next(f"{p}P{d}D" for p, d in shapes if math.isclose(p / d, ratio, rel_tol=0.15))


def _request_rate(row: Row) -> float:
    steady = row.values.get(STEADY + "output_tok_s")
    return steady / row.values["osl_mean"] if steady else row.values["requests_s"]


def _roles(series: Series) -> dict[str, RoleShape]:
    return {role.name: role for role in series.deployment.roles} if series.deployment else {}


def _bottleneck(series: Series) -> Bottleneck | None:
    rows = [
        row
        for row in series.rows
        if row.status == "valid" and not row.rate and all(map(row.values.get, _NEEDED))
    ]
    if not series.setup.decode_gpus or series.stale or not rows:
        return None
    upper = rows[-1]
    # Loads that lie close together, as a search leaves them, show only noise.
    lower = next((row for row in rows[::-1] if 0 < row.load[0] <= upper.load[0] / 1.5), None)
    if lower is None:
        return None
    before, after = lower.values, upper.values
    gain = _request_rate(upper) / _request_rate(lower) - 1
    waiting = max(0, after["ttft_p50_ms"] - before["ttft_p50_ms"])
    decoding = max(0, after["tpot_p50_ms"] - before["tpot_p50_ms"]) * (after["osl_mean"] - 1)
    if gain >= _SATURATED * min(1, upper.load[0] / lower.load[0] - 1):
        return Bottleneck(series, "neither", lower, upper)
    if waiting > _DOMINANT * (waiting + decoding):
        return Bottleneck(
            series, "batch cap" if _is_capped(series, upper) else "prefill", lower, upper
        )
    side: Literal["decode", "both"] = (
        "decode" if decoding > _DOMINANT * (waiting + decoding) else "both"
    )
    return Bottleneck(series, side, lower, upper)


def _is_capped(series: Series, row: Row) -> bool:
    """By Little's law, the requests in decode are their rate times their time there."""
    if not series.deployment or not (decode := _roles(series).get("decode")):
        return False
    batch = _request_rate(row) * row.values["tpot_p50_ms"] / 1000 * row.values["osl_mean"]
    ranks = 1 if series.deployment.engine == "sglang" else decode.data_parallel
    return any(
        name.startswith("decode")
        and name.replace("_", "-").endswith(tuple(BATCH_LIMITS.values()))
        and value.isdecimal()
        and batch >= 0.8 * int(value) * decode.workers * ranks
        for name, value in series.deployment.settings.items()
    )
