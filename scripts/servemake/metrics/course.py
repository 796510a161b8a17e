"""Sketches how a point went over time, so that a ramp, a stall or an idle role can be seen."""

from collections.abc import Mapping, Sequence

import numpy as np

from servemake.formats.records import Telemetry
from servemake.formats.results import RoleSeries
from servemake.metrics.summary import Floats, Successes
from servemake.metrics.tables import Course, Courses

STEPS, LEVELS = 30, 8
CLIENT = "client"  # stands beside the roles, for what the requests themselves show
# The quantities that a course may follow, with their headings.
QUANTITIES = {
    "tok_s": "Tokens/s",
    "running": "Running requests",
    "waiting": "Waiting requests",
    "kv_use": "KV cache use",
    "watts": "Watts per GPU",
}


def request_courses(good: Successes) -> Courses:
    """A request waits until its first token, and its other tokens are spread evenly after it."""
    if not len(good.last_s) or (end := good.last_s.max()) <= (start := good.sent_s.min()):
        return {}
    step_s = (end - start) / STEPS
    times = (np.array([good.sent_s, good.first_s, good.last_s]) - start) / step_s
    steps = np.minimum(times.astype(np.intp), STEPS - 1)
    rests = steps + 1 - times

    def after(event: int, weights: Floats | None = None) -> Floats:
        """Sums, for each step, the share of it that lies after this event of each request."""
        begun = np.bincount(steps[event], weights, STEPS)
        rest = rests[event] if weights is None else weights * rests[event]
        return np.asarray(np.bincount(steps[event], rest, STEPS) + begun.cumsum() - begun)

    sent, first, last = map(after, range(3))
    paces = (good.output_tokens - 1) / np.maximum(good.last_s - good.first_s, 1e-6)
    output = after(1, paces) - after(2, paces) + np.bincount(steps[1], minlength=STEPS) / step_s
    most = (sent - last).max()
    return {
        CLIENT: {
            "tok_s": sketch(output),
            "running": sketch(first - last, most),
            "waiting": sketch(sent - first, most),
        }
    }


def with_telemetry(courses: Courses, roles: RoleSeries, telemetry: Telemetry) -> Courses:
    """Adds each role. Their requests share one scale, and so does their power."""

    def peak(*names: str) -> float:
        return max((max(one[n]) for one in roles.values() for n in names if n in one), default=0)

    in_flight = peak("running", "waiting")
    tops = {"running": in_flight, "waiting": in_flight, "kv_use": 1, "watts": peak("watts")}
    told = {role: _sketches(series, tops) for role, series in roles.items()}
    if len(telemetry.watts) > 1 and telemetry.gpus and not peak("watts"):
        told["all GPUs"] = _sketches({"watts": [w / telemetry.gpus for w in telemetry.watts]}, {})
    return courses | told


def sketch(values: Floats, top: float | None = None) -> Course:
    peak = float(values.max())
    shares = np.minimum(np.maximum(values / (top or peak or 1), 0), 1)
    # The lowest level is kept for next to nothing, so that a role which is idle stands out.
    levels = np.maximum(shares * (LEVELS - 1) + 0.5, shares > 0.005) + ord("0")
    return Course(bytes(levels.astype(np.uint8)).decode(), float(f"{peak:.4g}"))


def _sketches(series: Mapping[str, Sequence[float]], tops: dict[str, float]) -> dict[str, Course]:
    return {name: sketch(in_steps(values), tops.get(name)) for name, values in series.items()}


def in_steps(values: Sequence[float] | Floats) -> Floats:
    """Turns the means of any number of equal parts into the means of STEPS."""
    return np.asarray(np.repeat(values, STEPS).reshape(STEPS, -1).mean(1))
