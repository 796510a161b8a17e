"""Judges the tuner on real measurements and on simulated spaces. docs/tuning.md has the figures.

python -m benchmarks.tuning --refereed [--whole-launches] [--no-configs] [--priors FILE]
python -m benchmarks.tuning --hold-out model|gpu_type|engine > FILE
python -m benchmarks.tuning --predict ESTIMATES.jsonl [--priors FILE]
python -m benchmarks.tuning --spaces 20 [--first-seed N] [--side-by-side N] [--any-load]
python -m benchmarks.tuning --speed
"""

import argparse
import csv
import json
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.tuning_peers import key_of, read_estimates
from benchmarks.tuning_prior import fit_prior, read_platforms
from benchmarks.tuning_referee import serve, tune
from benchmarks.tuning_silicon import DATA, GROUP, candidate_of, closed_loop_point
from benchmarks.tuning_spaces import Space, tune_space
from servemake.tuning.predictions import predict
from servemake.tuning.prior import Prior, prior_from
from servemake.tuning.tuner import next_round

PREDICTION_DRAWS = 5  # of the known points, for each group


def fold_of(column: str, value: str) -> str:
    """Models of one family are held out together, since the sources mix up their names."""
    families = ("deepseek", "llama", "qwen3.5", "qwen3", "minimax", "kimi")
    return next((f for f in families if column == "model" and f in value.lower()), value)


def fit_held_out(points: Path, column: str) -> dict:
    """Fits one prior for each value of the column, from the rows that have another."""
    platforms = read_platforms(points)
    folds = {key: fold_of(column, key[GROUP.index(column)]) for key in platforms}
    tables = {
        fold: fit_prior(each for key, each in platforms.items() if folds[key] != fold)
        for fold in sorted(set(folds.values()))
    }
    return {"column": column, "tables": tables}


def prior_chooser(path: Path | None) -> Callable[[dict], Prior | None]:
    if path is None:
        return lambda row: None
    column, tables = json.loads(path.read_text()).values()
    return lambda row: prior_from(tables[fold_of(column, row[column])])


def judge_predictions(points: Path, models: Path | None, estimates: dict, prior_for) -> None:
    """Tells two points each of two deployments, and predicts the group's other points."""
    groups, random, rows = defaultdict(lambda: defaultdict(list)), np.random.default_rng(0), []
    with points.open(newline="") as file:
        for row in csv.DictReader(file):
            groups[tuple(row[key] for key in GROUP)][candidate_of(row, models)].append(row)
    for curves in [curves for curves in groups.values() for _ in range(PREDICTION_DRAWS)]:
        long = [c for c, curve in curves.items() if len(curve) >= 2]
        if len(long) < 2:
            continue
        chosen = [long[index] for index in random.choice(len(long), 2, replace=False)]
        told = [(c, curves[c][i]) for c in chosen for i in random.permutation(len(curves[c]))[:2]]
        others = [(c, row) for c, curve in curves.items() for row in curve if (c, row) not in told]
        known = [
            closed_loop_point(
                c, int(row["concurrency"]), float(row["ttft_ms"]), float(row["tpot_ms"])
            )
            for c, row in told
        ]
        wanted = [(c, int(row["concurrency"])) for c, row in others]
        found = predict(wanted, known, prior_for(told[0][1])) if wanted else []
        for (_, row), prediction in zip(others, found, strict=True):
            true, (low, likely, high) = float(row["tpot_ms"]), prediction.tpot_ms
            theirs = estimates.get(key_of(row), {}).get("tpot_ms", np.nan)
            rows.append((abs(likely / true - 1), abs(theirs / true - 1), low <= true <= high))
    ours, theirs, is_inside = np.array(rows).T
    for name, used in ("all rows", ours >= 0), ("rows that aiconfigurator answers", theirs >= 0):
        print(
            f"{name}: {used.sum()} predictions, TPOT error {ours[used].mean():.1%} "
            f"(median {np.median(ours[used]):.1%}), {is_inside[used].mean():.1%} inside"
        )
    print(f"aiconfigurator: {np.nanmean(theirs):.1%} (median {np.nanmedian(theirs):.1%})")


def judge_spaces(seeds: range, side_by_side: int, any_load: bool) -> None:
    outcomes = []
    print("simulated  candidates  of the best  of the grid's time  launches  rounds")
    for seed in seeds:
        outcomes.append(tune_space(Space(seed), side_by_side, any_load))
        print("{:9} {:11} {:12.3f} {:19.3f} {:9} {:7}".format(seed, *outcomes[-1]), flush=True)
    _, shares, costs, *_ = np.array(outcomes).T
    print(f"within 5% in {(shares >= 0.95).sum()} of {len(seeds)}", end=", ")
    print(f"for {costs.mean():.3f} of the grid's GPU time, and at most {costs.max():.3f}")


def time_rounds() -> None:
    space = Space(0)
    copies = [replace(c, name=f"{c.name}{n}") for n in range(4) for c in space.candidates][:1000]
    points = [space.measure(c, load) for c in copies[::20] for load in (16, 32, 64, 128)]
    for name, candidates, goal in (
        ("listed loads", copies, space.goal),
        ("any load", [replace(c, loads=()) for c in copies], space.goal),
        ("frontier", [replace(c, loads=()) for c in copies], replace(space.goal, kind="frontier")),
    ):
        started = time.process_time()
        next_round(candidates, goal, points, side_by_side=8)
        seconds = time.process_time() - started
        print(f"{len(candidates)} candidates, {len(points)} points, {name}: {seconds:.1f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    for switch in ("refereed", "whole-launches", "no-configs", "any-load", "speed"):
        parser.add_argument(f"--{switch}", action="store_true")
    for name, default in (("spaces", 0), ("first-seed", 0), ("side-by-side", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--hold-out", choices=("model", "gpu_type", "engine"))
    parser.add_argument("--priors", type=Path, help="the output of --hold-out")
    parser.add_argument("--predict", type=Path, help="aiconfigurator's estimates")
    parser.add_argument("--points", type=Path, default=DATA / "silicon/points.csv")
    parser.add_argument("--models", type=Path, default=DATA / "models")
    asked = parser.parse_args()
    models, prior_for = None if asked.no_configs else asked.models, prior_chooser(asked.priors)
    if asked.refereed:
        whole = asked.whole_launches
        serve(lambda case, ask: tune(case, ask, models, prior_for(case), whole_launches=whole))
    elif asked.hold_out:
        print(json.dumps(fit_held_out(asked.points, asked.hold_out)))
    elif asked.predict:
        judge_predictions(asked.points, models, read_estimates(asked.predict), prior_for)
    elif asked.spaces:
        seeds = range(asked.first_seed, asked.first_seed + asked.spaces)
        judge_spaces(seeds, asked.side_by_side, asked.any_load)
    elif asked.speed:
        time_rounds()
    else:
        parser.print_help()


if __name__ == "__main__":
    main()
