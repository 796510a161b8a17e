"""Sketches how a point went over time, so that a ramp, a queue or a drain can be seen."""

from collections.abc import Sequence

import numpy as np

from servemake.metrics.summary import Floats, Successes

STEPS, LEVELS = 20, 8
# The sketches that a row may have, with their headings.
COURSES = {
    "output": "Output over time",
    "waiting": "Waiting over time",
    "decoding": "Decoding over time",
    "power": "Power over time",
}


def request_courses(good: Successes) -> dict[str, str]:
    """A request waits until its first token, and its other tokens are spread evenly after it."""
    if not len(good.last_s) or (end := good.last_s.max()) <= (start := good.sent_s.min()):
        return {}
    edges = np.linspace(start, end, STEPS + 1)
    sent, first, last = (_since(times, edges) for times in (good.sent_s, good.first_s, good.last_s))
    paces = (good.output_tokens - 1) / np.maximum(good.last_s - good.first_s, 1e-6)
    output = _since(good.first_s, edges, paces) - _since(good.last_s, edges, paces)
    output += np.diff(np.searchsorted(np.sort(good.first_s), edges, "right"))
    most = (sent - last).max()
    return {
        "output": sketch(output),
        "waiting": sketch(sent - first, most),
        "decoding": sketch(first - last, most),
    }


def power_course(watts: Sequence[float]) -> dict[str, str]:
    if len(watts) < 2:
        return {}
    places = np.linspace(0, len(watts) - 1, STEPS)
    return {"power": sketch(np.interp(places, np.arange(len(watts)), watts))}


def sketch(values: Floats, most: float | None = None) -> str:
    """Returns a digit for each value, from 0 for nothing to LEVELS - 1 for the most."""
    shares = np.clip(values / (most or values.max() or 1), 0, 1)
    return bytes((shares * (LEVELS - 1) + ord("0") + 0.5).astype(np.uint8)).decode()


def _since(times: Floats, edges: Floats, weights: Floats | None = None) -> Floats:
    """Sums, for each step between the edges, the seconds of it that lie after each time."""
    steps = np.minimum(np.searchsorted(edges, times, "right"), STEPS) - 1
    weights = np.ones(len(times)) if weights is None else weights
    begun = np.bincount(steps, weights, STEPS)
    partly = np.bincount(steps, weights * (edges[steps + 1] - times), STEPS)
    return np.asarray(partly + (begun.cumsum() - begun) * (edges[1] - edges[0]), float)
