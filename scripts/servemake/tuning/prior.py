"""Defines the model's parameters, and what is believed about them before any measurement.

A candidate's parameters are a mean plus one deviation for each level: its platform, its workload,
the size of its workers, and so on. Candidates that agree at a level share that deviation. Prefill
parameters follow the prefill worker and the others the decoding worker, which is how one launch
teaches about every ratio. `python -m benchmarks.tuning_prior` fits prior.json to real GPUs.
"""

import json
import math
from collections.abc import Hashable, Iterator, Sequence
from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from servemake.planning.fit.gpus import find_gpu
from servemake.planning.fit.memory import ENGINE_MEMORY
from servemake.tuning.inputs import Candidate, Worker
from servemake.tuning.physics import FACTORS, PREFILL_FACTORS
from servemake.tuning.regression import Floats

# Bumps along log2 of the batch take up what the physics misses: slow bends, and single loads.
_BUMPS = [("bend", centre, 2.0) for centre in range(0, 13, 2)]
_BUMPS += [("ripple", centre, 0.5) for centre in range(13)]
_CENTRES, _WIDTHS = np.array([bump[1:] for bump in _BUMPS]).T

# The gap is what real throughput differs by from a closed loop of the measured percentiles.
PARAMETERS = (
    *FACTORS,
    *(f"{factor}_{kind}" for factor in ("step", "wait") for kind, _, _ in _BUMPS),
    *("gap", "gap_of_ttft"),
)
STEP_BUMPS = slice(len(FACTORS), len(FACTORS) + len(_BUMPS))
WAIT_BUMPS = slice(STEP_BUMPS.stop, STEP_BUMPS.stop + len(_BUMPS))
_IS_PREFILL = np.array([name in PREFILL_FACTORS or "wait" in name for name in PARAMETERS])
LEVELS = ("platform", "workload", "setting", "size", "style", "shape", "worker", "candidate")


class Prior(NamedTuple):
    mean: Floats  # for each parameter; that of a factor is its logarithm
    scales: dict[str, Floats]  # the standard deviations of each level


class Effect(NamedTuple):
    """One deviation, which the candidates of a group share."""

    level: str
    groups: NDArray[np.intp]  # for each candidate
    scales: Floats  # for each parameter


@cache
def fitted_prior() -> Prior:
    return prior_from(json.loads((files("servemake.tuning") / "prior.json").read_bytes()))


def prior_from(table: dict[str, dict[str, float]]) -> Prior:
    """The table has a row for each parameter, with its mean and its scale at each level."""
    mean, *scales = (
        np.array([table[name].get(column, 0.0) for name in PARAMETERS])
        for column in ("mean", *LEVELS)
    )
    return Prior(mean, dict(zip(LEVELS, scales, strict=True)))


def bumps(batch: Floats) -> Floats:
    heights: Floats = np.exp(-(((np.log2(batch)[..., None] - _CENTRES) / _WIDTHS) ** 2) / 2)
    return heights


def effects(candidates: Sequence[Candidate], prior: Prior) -> Iterator[Effect]:
    workers = [candidate.workers for candidate in candidates]
    for side, mask in ((0, _IS_PREFILL), (-1, ~_IS_PREFILL)):
        pairs = [(c, own[side]) for c, own in zip(candidates, workers, strict=True)]
        keys = [_keys(*pair) for pair in pairs]
        for level in keys[0]:
            groups = _numbered([key[level] for key in keys])
            yield Effect(level, groups, prior.scales[level] * mask)
        settings = [dict(worker.settings) for _, worker in pairs]
        names = sorted({name for each in settings for name in each})
        varied = [name for name in names if len({each.get(name) for each in settings}) > 1]
        for name in varied:  # where many settings differ, few of them matter
            values = [(c.platform, s.get(name)) for c, s in zip(candidates, settings, strict=True)]
            scales = prior.scales["setting"] * mask / math.sqrt(max(len(varied) / 3, 1))
            yield Effect("setting", _numbered(values), scales)


def doubts(candidate: Candidate) -> Floats:
    """Widens the deviations of the parameters that rest on a guess."""
    doubt = np.ones(len(PARAMETERS))
    if not (
        candidate.checkpoint and find_gpu(candidate.gpu_type) and candidate.engine in ENGINE_MEMORY
    ):
        doubt[: len(FACTORS)] = 1.5
        doubt[[PARAMETERS.index(name) for name in ("speed", "step", "wait")]] = 8, 1, 1
    doubt[PARAMETERS.index("capacity")] = 1 if candidate.most_requests else 3
    doubt[-2:] = 2 if candidate.ttft_percentile else 1  # the gap
    return doubt


def _keys(candidate: Candidate, worker: Worker) -> dict[str, Hashable]:
    platform, (_, pipeline, data, expert) = candidate.platform, worker.parallel_sizes
    return {
        "platform": platform,
        "workload": (platform, candidate.isl, candidate.osl),
        "size": (platform, worker.gpus),
        "style": (platform, worker.role, pipeline > 1, data > 1, expert > 1),
        "shape": (platform, worker.gpus, worker.parallel_sizes),
        "worker": (platform, candidate.isl, candidate.osl, worker),
        "candidate": candidate.name,
    }


def _numbered(keys: Sequence[Hashable]) -> NDArray[np.intp]:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.intp)
