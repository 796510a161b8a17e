"""Fits the tuner's prior to measurements on real GPUs, by their marginal likelihood.

python -m benchmarks.tuning_prior POINTS.csv > scripts/servemake/tuning/prior.json
"""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.tuning_silicon import DATA, GROUP, read_groups
from servemake.tuning.inputs import Measured
from servemake.tuning.model import Model
from servemake.tuning.physics import FACTORS
from servemake.tuning.prior import LEVELS, PARAMETERS, prior_from

Table = dict[str, dict[str, float]]

PASSES = 12
# The fit starts here. The other factors start at 2, which is half of the hardware's limit.
FIRST_FACTORS = {"layer": 0.07, "sync": 0.005, "dispatch": 0.03, "burst": 0.07, "handover": 5}
FIRST_FACTORS |= dict.fromkeys(("speed", "step", "wait", "interference", "capacity"), 1)
FIRST_FACTORS |= {"expert_spread": 1}
# The table has no throughput, so the gap cannot be fitted.
GAPS = {"gap": {"platform": 0.05, "worker": 0.01}, "gap_of_ttft": {"platform": 0.3}}
# Only these differ between candidates that have the same workers. Prefill and decode separate.
OWN_PARAMETERS = ("step", "wait")
STEADYING = 2  # the first scales count as this many observations


def first_table() -> Table:
    table = {}
    for name in dict.fromkeys(PARAMETERS[: -len(GAPS)]):
        is_overall = name in ("speed", "step") or name.startswith("step_")
        scale = 0.03 if is_overall else 0.1
        mean = math.log(FIRST_FACTORS.get(name, 2)) if name in FACTORS else 0
        levels = () if name == "speed" else LEVELS if name in OWN_PARAMETERS else LEVELS[:-1]
        table[name] = {"mean": mean} | dict.fromkeys(levels, scale) | {"platform": 4 * scale}
    return table | GAPS


def fit_prior(platforms: Iterable[list[Measured]]) -> Table:
    platforms, first, table = list(platforms), first_table(), first_table()
    count = len(FACTORS)
    first_mean = prior_from(first).mean[:count]
    for _ in range(PASSES):
        prior = prior_from(table)
        curvature, gradient = np.eye(count) * 4, 4 * (first_mean - prior.mean[:count])
        squares, freedoms = defaultdict(float), defaultdict(float)
        for points in platforms:
            model = Model([], points, prior)
            precision, slopes = model.fit.precision, model.slopes
            weights = precision @ model.residuals
            curvature += slopes[:, :count].T @ precision @ slopes[:, :count]
            gradient += slopes[:, :count].T @ weights
            for effect in model.effects:  # MacKay's update of each variance
                groups, scaled = effect.groups[model.rows], slopes * effect.scales
                is_shared = groups[:, None] == groups
                square = (scaled * ((np.outer(weights, weights) * is_shared) @ scaled)).sum(axis=0)
                freedom = (scaled * ((precision * is_shared) @ scaled)).sum(axis=0)
                for index, name in enumerate(PARAMETERS):
                    squares[name, effect.level] += square[index] * effect.scales[index] ** 2
                    freedoms[name, effect.level] += freedom[index]
        for name, change in zip(FACTORS, np.linalg.solve(curvature, gradient), strict=True):
            table[name]["mean"] = round(table[name]["mean"] + 0.7 * change, 3)
        for (name, level), square in squares.items():
            if name not in GAPS and level in table[name]:
                steadied = square + STEADYING * first[name][level] ** 2
                table[name][level] = round(
                    (steadied / (freedoms[name, level] + STEADYING)) ** 0.5, 3
                )
    return table


def read_platforms(path: Path) -> dict[tuple[str, ...], list[Measured]]:
    """Two sources may hold the same run, so each source's platforms stand apart."""
    return read_groups(path, DATA / "models", by=GROUP[:5])


if __name__ == "__main__":
    rows = fit_prior(read_platforms(Path(sys.argv[1])).values())
    lines = [f" {json.dumps(name)}: {json.dumps(row)}" for name, row in rows.items()]
    print("{\n" + ",\n".join(lines) + "\n}")
