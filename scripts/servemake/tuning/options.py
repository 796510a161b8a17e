"""Lists the loads that each candidate could be measured at, and what each may be worth."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from servemake.tuning.inputs import Candidate, Crash, Goal
from servemake.tuning.model import Draws, Model
from servemake.tuning.regression import Floats

# A candidate without listed loads is tried this many steps away from its predicted best load.
WINDOW = np.array([0, -1, 1, -2, 2, -4, 4, -7, 7, -12, 12, -20, 20])
BELOW_CRASH = 0.7  # a load just below one that crashed would most likely crash too
FRONTIER_RATIO = 1.25  # between the TPOT limits that stand for a frontier
MOST_FRONTIER_LIMITS = 20
# Past saturation, a higher load adds only waiting. This makes the lower of two equals the best.
_LOAD_PENALTY = 0.02


class Options(NamedTuple):
    """The arrays are [candidate, load]. Rows with fewer loads are padded."""

    loads: Floats
    is_allowed: NDArray[np.bool_]
    draws: Draws
    gpu_seconds: Floats  # of the point alone


def highest_loads(candidates: Sequence[Candidate], crashes: Iterable[Crash]) -> Floats:
    """A crash also bounds the candidates that differ only in their numbers of workers."""
    fatal: dict[object, float] = defaultdict(lambda: math.inf)  # loads for each decoding worker
    ended = set()
    for candidate, load, role, is_own in crashes:
        if is_own:
            ended.add(candidate.name)
            continue
        culprits = tuple(w for w in candidate.workers if load or role in (None, w.role))
        key = candidate.platform, culprits, (candidate.isl, candidate.osl) if load else None
        fatal[key] = min(fatal[key], load / candidate.roles[-1].workers)

    def highest(c: Candidate) -> float:
        keys = [(c.platform, c.workers, lengths) for lengths in (None, (c.isl, c.osl))]
        keys += [(c.platform, (worker,), None) for worker in c.workers]
        limit = min(fatal[key] for key in keys) * c.roles[-1].workers
        below = np.ceil(limit) - 1 if c.loads else np.floor(limit * BELOW_CRASH)
        return 0 if c.name in ended else min(max(c.loads, default=c.highest), float(below))

    return np.array([highest(candidate) for candidate in candidates])


def list_options(model: Model, goal: Goal, highest: Floats) -> Options:
    candidates, rows = model.candidates[: len(highest)], np.arange(len(highest))
    lowest = np.array([min(c.loads, default=c.lowest) for c in candidates], dtype=float)
    bounds = lowest[:, None], np.maximum(highest, lowest)[:, None]
    windows = np.zeros((len(rows), 0))
    if not all(candidate.loads for candidate in candidates):
        windows = _windows(model, goal, bounds)
    lists = [sorted(set(c.loads or windows[row].tolist())) for row, c in enumerate(candidates)]
    width = max(map(len, lists))
    loads = np.array([own + own[-1:] * (width - len(own)) for own in lists], dtype=float)
    is_listed = np.arange(width) < np.array([len(own) for own in lists])[:, None]
    draws = model.draw(rows, loads)
    osl, slots = np.array([(c.osl, c.held_gpus * c.rounds) for c in candidates]).T[..., None]
    latency_ms = np.exp(draws.ttft_ms[..., 0]) + np.exp(draws.tpot_ms[..., 0]) * osl
    return Options(loads, is_listed & (loads <= highest[:, None]), draws, slots * latency_ms / 1000)


def divisor(candidate: Candidate, goal: Goal) -> float:
    """A point's value is its requests a second, divided by this."""
    return candidate.gpus * (candidate.gpu_price if goal.kind == "cost" else 1)


def values(model: Model, goal: Goal, draws: Draws) -> Floats:
    """Returns the value in each draw, which is 0 where the SLO is missed."""
    candidates = model.candidates[: len(draws.ttft_ms)]
    osl, divisors = np.array([(c.osl, divisor(c, goal)) for c in candidates]).T[..., None, None]
    passes = (draws.ttft_ms <= math.log(goal.ttft_ms)) & (draws.tpot_ms <= math.log(goal.tpot_ms))
    if goal.e2e_ms < math.inf:
        passes &= np.exp(draws.ttft_ms) + np.exp(draws.tpot_ms) * osl <= goal.e2e_ms
    found: Floats = np.exp(draws.requests_per_s) / divisors * passes
    return found


def tpot_limits(goal: Goal, options: Options, worth: Floats) -> Floats:
    """A frontier is the best deployment under each of several TPOT limits."""
    is_useful = options.is_allowed & (worth[..., 0] > 0)
    if goal.kind != "frontier" or not is_useful.any():
        return np.array([goal.tpot_ms])
    tpot, value = options.draws.tpot_ms[..., 0][is_useful], worth[..., 0][is_useful]
    slowest = tpot[value >= value.max() * (1 - goal.tolerance)].min()
    # The limits lie on a fixed scale, so that they stay the same from round to round.
    fastest = np.quantile(options.draws.tpot_ms[is_useful].min(axis=0), 0.25)
    step = math.log(FRONTIER_RATIO)
    step *= max(math.ceil((slowest - fastest) / step / MOST_FRONTIER_LIMITS), 1)
    steps = np.arange(math.ceil(fastest / step), math.ceil(slowest / step))
    return np.append(np.exp(step * steps), goal.tpot_ms)


def _windows(model: Model, goal: Goal, bounds: tuple[Floats, Floats]) -> Floats:
    rows, step = np.arange(len(bounds[0])), math.log(1 + 0.8 * goal.tolerance)
    if goal.kind == "frontier":
        return np.asarray(np.clip(np.round(2 ** np.arange(0, 14.1, 0.5)), *bounds))
    loads: Floats = np.clip(2.0 ** np.arange(17), *bounds)
    for offsets in (np.arange(-4, 9) * math.log(2) / 8, WINDOW * step):
        draws = model.draw(rows, loads, with_doubt=False)
        best = (values(model, goal, draws)[..., 0] / loads**_LOAD_PENALTY).argmax(axis=1)
        centres = np.round(np.log(loads[rows, best]) / step)[:, None] * step
        loads = np.clip(np.round(np.exp(centres + offsets)), *bounds)
    return loads
