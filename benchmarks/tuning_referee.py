"""Plays the tuner against a referee, which holds the measurements and tells one at a time.

The referee sends a case as a line of JSON. The tuner answers {"measure": INDEX} and is told that
point's latencies, until it answers {"measure": null}.
"""

import json
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.tuning_silicon import candidate_of, closed_loop_point
from servemake.tuning.inputs import Goal
from servemake.tuning.prior import Prior
from servemake.tuning.tuner import next_round

Case = Mapping[str, Any]
Measure = Callable[[int], Mapping[str, float]]


def tune(
    case: Case,
    measure: Measure,
    models: Path | None,
    prior: Prior | None = None,
    *,
    whole_launches: bool = False,
    **goal_changes: float,
) -> None:
    """It decides again after each point, or else only after all the points of a launch."""
    indices = defaultdict(dict)
    for index, row in enumerate(case["candidates"]):
        candidate = candidate_of(
            case | row, models, startup_s=case["launch_s"], rounds=case["rounds"]
        )
        indices[candidate][row["concurrency"]] = index
    candidates = [replace(candidate, loads=tuple(loads)) for candidate, loads in indices.items()]
    goal = Goal(ttft_ms=case["ttft_limit_ms"], tpot_ms=case["tpot_limit_ms"], **goal_changes)
    points, running = [], None
    while launches := next_round(candidates, goal, points, running=running, prior=prior).launches:
        candidate, loads, _ = launches[0]
        for load in loads if whole_launches else loads[:1]:
            told = measure(indices[replace(candidate, loads=())][load])
            ttft_ms, tpot_ms = told["ttft_ms"], told["tpot_ms"]
            passes = ttft_ms <= goal.ttft_ms and tpot_ms <= goal.tpot_ms
            points.append(closed_loop_point(candidate, load, ttft_ms, tpot_ms, passes))
        running = None if whole_launches else candidate.name


def serve(play: Callable[[Case, Measure], None]) -> None:
    def measure(index: int) -> Mapping[str, float]:
        print(json.dumps({"measure": index}), flush=True)
        return json.loads(sys.stdin.readline())

    while line := sys.stdin.readline():
        play(json.loads(line), measure)
        print(json.dumps({"measure": None}), flush=True)
