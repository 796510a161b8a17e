"""The tuner's decisions, on made-up deployments whose truth is known."""

import math
import subprocess
import sys
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from benchmarks.tuning_silicon import closed_loop_point
from servemake.formats.deployment import RoleShape
from servemake.tuning import tuner
from servemake.tuning.inputs import Candidate, Crash, Goal
from servemake.tuning.model import Model
from servemake.tuning.predictions import predict
from servemake.tuning.tuner import next_round

GOAL = Goal(ttft_ms=5000, tpot_ms=23)
LOADS = (2, 4, 8, 16, 32, 64, 128, 256)


def candidate(*roles, **more):
    names = ("agg",) if len(roles) == 1 else ("prefill", "decode")
    shapes = tuple(
        RoleShape(name=name, workers=workers, gpus_per_worker=gpus, tensor_parallel=gpus)
        for name, (workers, gpus) in zip(names, roles, strict=True)
    )
    fixed = {"model": "m", "precision": "fp8", "gpu_type": "h200", "engine": "vllm"}
    fixed |= {"name": str(roles), "isl": 2048, "osl": 512, "loads": LOADS}
    return Candidate(roles=shapes, **fixed | more)


SIZES = [candidate((1, gpus)) for gpus in (1, 2, 4, 8)]


def measure(one, load, goal=GOAL, slowdown=1.0):
    prefill, decode = one.roles[0], one.roles[-1]
    prefill_ms, batch = 400 / prefill.gpus_per_worker**0.8, load / decode.workers

    def step(batch):
        return 16 / decode.gpus_per_worker**0.5 + 0.4 * batch / decode.gpus_per_worker**0.7

    if len(one.roles) == 1:
        ttft, tpot = prefill_ms * (1 + batch / 20), step(batch) + batch * prefill_ms / one.osl
    else:
        rate = prefill.workers / prefill_ms
        for _ in range(30):
            batch = min(batch, rate * one.osl * step(batch) / decode.workers)
        tpot = step(batch)
        ttft = max(prefill_ms * (1 + load / prefill.workers / 20), load / rate - one.osl * tpot)
    ttft, tpot = ttft * slowdown, tpot * slowdown
    return closed_loop_point(one, load, ttft, tpot, ttft <= goal.ttft_ms and tpot <= goal.tpot_ms)


def value(point):
    return point.passes * point.requests_per_s / point.candidate.gpus


def tune(candidates, goal=GOAL, run=measure, budget=math.inf):
    points, launches = [], []
    for _ in range(60):
        left = budget - sum(launch.gpu_seconds for launch in launches)
        decided = next_round(candidates, goal, points, budget_gpu_s=left)
        if decided.stop:
            return decided, points, launches
        launches += decided.launches
        points += [run(one, load, goal) for one, loads, _ in decided.launches for load in loads]
    raise AssertionError("It does not stop.")


def test_it_finds_the_best_with_a_part_of_the_grid_and_says_why_the_others_lose():
    decided, points, _ = tune(SIZES)
    best = max((measure(one, load) for one in SIZES for load in LOADS), key=value)
    (found,) = decided.best
    assert decided.stop == "answered" and value(found) >= 0.95 * value(best)
    assert len(points) <= len(SIZES) * len(LOADS) / 3
    assert "% of the best" in decided.ruled_out[SIZES[0].name]
    assert found.candidate.name not in decided.ruled_out


def test_it_chooses_loads_freely_where_none_are_listed():
    decided, *_ = tune([replace(one, loads=()) for one in SIZES])
    best = max(value(measure(one, load)) for one in SIZES for load in range(1, 200))
    assert value(decided.best[0]) >= 0.95 * best


@pytest.mark.parametrize("slowdown", [0.1, 50])
def test_it_learns_hardware_that_is_nothing_like_its_prior(slowdown):
    goal = Goal(tpot_ms=23 * slowdown)
    sizes = [replace(one, gpu_type="cpu") for one in SIZES]
    decided, *_ = tune(sizes, goal, lambda *asked: measure(*asked, slowdown))
    best = max(value(measure(one, load, goal, slowdown)) for one in sizes for load in LOADS)
    assert value(decided.best[0]) >= 0.95 * best


def test_the_order_of_its_inputs_changes_nothing():
    points = [measure(one, load) for one in SIZES[:2] for load in (4, 32)]
    first = next_round(SIZES, GOAL, points, side_by_side=2)
    assert first.launches
    assert next_round(SIZES[::-1], GOAL, Random(0).sample(points, 4), side_by_side=2) == first


@pytest.mark.parametrize("tpot_ms", [18, 23, 28])
def test_most_pairs_of_shapes_and_ratios_need_no_launch(tpot_ms):
    ratios = [(1, 1), (2, 1), (3, 1), (1, 2), (1, 3), (3, 2), (2, 3)]
    pairs = [(p, d) for p in (1, 2, 4) for d in (2, 4, 8)]
    space = [candidate((m, p), (n, d), loads=()) for p, d in pairs for m, n in ratios]
    decided, points, launches = tune(space, goal := replace(GOAL, tpot_ms=tpot_ms))
    best = max(value(measure(one, load, goal)) for one in space for load in range(2, 400, 2))
    assert value(decided.best[0]) >= 0.95 * best
    assert len(launches) <= len(space) / 3
    fitted = predict([(point.candidate, point.concurrency) for point in points], points)
    errors = [abs(f.tpot_ms.likely / p.tpot_ms - 1) for f, p in zip(fitted, points, strict=True)]
    assert np.mean(errors) < 0.03


def test_one_ratio_predicts_another():
    small, large = candidate((1, 2), (1, 4)), candidate((3, 2), (4, 4))
    (found,) = predict([(large, 300)], [measure(small, load) for load in (8, 32, 128)])
    truth = measure(large, 300)
    assert found.requests_per_s.likely == pytest.approx(truth.requests_per_s, rel=0.07)
    assert found.tpot_ms.low < truth.tpot_ms < found.tpot_ms.high


def test_a_high_percentile_of_ttft_is_that_of_the_opening_burst():
    one = replace(SIZES[2], ttft_percentile=99, rounds=10)

    def at_p99(load):
        mean = measure(one, load)
        return mean._replace(ttft_ms=0.9 * load * 400 / 4**0.8)

    (found,) = predict([(one, 128)], [at_p99(4), at_p99(16)])
    assert found.ttft_ms.likely == pytest.approx(at_p99(128).ttft_ms, rel=0.25)
    assert found.requests_per_s.low < at_p99(128).requests_per_s < found.requests_per_s.high


def test_a_miss_far_off_the_trend_is_measured_again_but_only_once():
    one = SIZES[2]
    points = [measure(one, load) for load in (4, 8, 16, 64)] + [measure(one, 32, slowdown=1.6)]
    assert [launch.loads for launch in next_round([one], GOAL, points).launches] == [(32,)]
    assert next_round([one], GOAL, [*points, measure(one, 32)]).best[0].concurrency == 32
    twice = next_round([one], GOAL, [*points, points[-1]])
    assert (twice.stop, twice.best[0].concurrency) == ("answered", 16)


def test_a_crash_rules_out_the_same_worker_in_every_ratio():
    space = [candidate((1, p), (n, 4)) for p in (1, 2) for n in (1, 2)]
    decided = next_round(space, GOAL, crashes=[Crash(space[0], role="prefill")], side_by_side=4)
    assert {launch.candidate.roles[0].gpus for launch in decided.launches} == {2}
    assert all("crashed" in decided.ruled_out[one.name] for one in space[:2])


def test_no_load_at_or_above_a_crash_is_tried():
    decided = next_round(SIZES[3:], Goal(), crashes=[Crash(SIZES[3], 32)])
    assert max(decided.launches[0].loads) == 16
    free = replace(SIZES[3], loads=())
    assert max(next_round([free], Goal(), crashes=[Crash(free, 100)]).launches[0].loads) <= 70
    nothing = next_round(SIZES[3:], GOAL, crashes=[Crash(SIZES[3])])
    assert (nothing.stop, nothing.best) == ("answered", [])


def test_at_the_budget_it_says_what_more_would_buy():
    decided, _, launches = tune(SIZES, budget=1500)
    assert 0 < sum(launch.gpu_seconds for launch in launches) <= 1500
    assert decided.stop == "budget"
    assert decided.outlook.chance > 0.2 and decided.outlook.next_launch


def test_launches_in_flight_take_their_places_and_are_not_repeated():
    first = next_round(SIZES, GOAL, side_by_side=2).launches
    assert len({launch.candidate for launch in first}) == 2
    assert next_round(SIZES, GOAL, in_flight=first, side_by_side=2).stop == "waiting"
    assert next_round(SIZES, GOAL, in_flight=first[:1], side_by_side=2).launches == first[1:]


def test_an_import_informs_predictions_but_cannot_win():
    imported = [measure(replace(SIZES[2], name="theirs"), load) for load in (8, 32)]
    decided = next_round(SIZES[2:3], GOAL, imported)
    assert not decided.best and decided.launches[0].loads[0] == 32


def test_thousands_of_imports_of_other_models_change_nothing():
    others = [replace(SIZES[0], name=str(n), model="another") for n in range(1000)]
    imported = [measure(one, load) for one in others for load in LOADS]
    assert next_round(SIZES, GOAL, imported) == next_round(SIZES, GOAL)


def test_the_cheapest_may_not_be_the_fastest():
    dear, cheap = replace(SIZES[2], name="dear", gpu_price=9), SIZES[0]
    assert tune([dear, cheap])[0].best[0].candidate == dear
    assert tune([dear, cheap], replace(GOAL, kind="cost"))[0].best[0].candidate == cheap


def test_an_slo_that_nothing_meets_ends_it_without_a_winner():
    decided, points, _ = tune(SIZES, Goal(tpot_ms=3))
    assert (decided.stop, decided.best) == ("answered", []) and 1 <= len(points) <= 6


def test_a_frontier_is_found_at_most_interactivities():
    decided, points, _ = tune(SIZES, Goal(kind="frontier"))
    grid = [measure(one, load, Goal()) for one in SIZES for load in LOADS]

    def best(among, limit):
        return max((value(point) for point in among if point.tpot_ms <= limit), default=0)

    limits = [1.25**n for n in range(9, 22)]
    assert sum(best(points, x) >= 0.95 * best(grid, x) for x in limits) >= 0.75 * len(limits)
    assert len(points) < 0.8 * len(grid)
    assert decided.best == sorted(decided.best, key=value)


def test_the_search_in_a_job_imports_neither_scipy_nor_the_physics():
    code = "import sys, servemake.search.run; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "servemake.tuning.choice" in loaded
    assert not {"scipy", "pandas", "servemake.tuning.physics"} & set(loaded.split())


@pytest.mark.parametrize(("lead", "winner"), [(1.02, 0), (1.08, 1)])
def test_a_confirmed_winner_yields_only_beyond_the_tolerance(lead, winner):
    twins = [candidate((1, 4), name=name, loads=(8,)) for name in "ab"]
    run = measure(twins[0], 8)
    rival = run._replace(candidate=twins[1], requests_per_s=run.requests_per_s * lead)
    (best,) = next_round(twins, GOAL, [run, run, run, rival]).best
    assert best.candidate == twins[winner]


def test_points_beyond_those_that_are_fitted_still_count(monkeypatch):
    points = [measure(one, load) for one in SIZES for load in LOADS]
    whole = next_round(SIZES, GOAL, points)
    monkeypatch.setattr(tuner, "MOST_POINTS", 6)
    capped = next_round(SIZES, GOAL, points)
    assert (capped.stop, capped.best) == ("answered", whole.best)


def test_one_stray_among_the_runs_that_confirm_a_winner_is_set_aside():
    one = SIZES[2]
    points = [measure(one, load) for load in (4, 8, 16, 32, 64, 32)]
    stray = measure(one, 32, slowdown=1.6)
    (best,) = next_round([one], GOAL, [*points, stray]).best
    assert (best.concurrency, best.runs, best.strays) == (32, 2, 1)
    assert best.tpot_ms == pytest.approx(measure(one, 32).tpot_ms)
    assert next_round([one], GOAL, [*points, stray, stray]).best[0].concurrency == 16


def test_a_load_that_passed_and_then_crashed_does_not_win():
    one = SIZES[2]
    points = [measure(one, load) for load in (8, 16, 32, 64)]
    assert next_round([one], GOAL, points).best[0].concurrency == 32
    assert next_round([one], GOAL, points, [Crash(one, 32)]).best[0].concurrency == 16


@pytest.mark.parametrize("budget", [3000, 5000])
def test_the_budget_keeps_room_to_confirm_the_winner(budget):
    decided, _, launches = tune(SIZES, budget=budget)
    (best,) = decided.best
    one, run_s = best.candidate, best.candidate.rounds * best.concurrency / best.requests_per_s
    confirming = one.gpus * (one.startup_s + 2 * run_s)
    assert sum(launch.gpu_seconds for launch in launches) + confirming <= budget


def test_one_slow_point_does_not_rule_out_what_no_other_point_shows():
    ours, other = SIZES[2], replace(SIZES[2], name="other", settings=((("backend", "b"),),))
    points = [measure(ours, load) for load in (8, 16, 32, 64)]
    (found,) = predict([(other, 32)], [*points, measure(other, 32, slowdown=1.3)])
    model = Model([other], [*points, measure(other, 32, slowdown=1.3)])
    tpot_ms = np.exp(model.draw(np.array([0]), np.array([[32.0]])).tpot_ms[0, 0])
    assert (tpot_ms < 0.88 * found.tpot_ms.likely).mean() > 0.01


def test_no_launch_is_spent_on_a_lighter_load_than_one_that_passed():
    free = [replace(one, loads=(), highest=24) for one in SIZES]
    _, points, _ = tune(free, run=lambda *asked: measure(*asked)._replace(ttft_ms=900))
    best = max(points, key=value)
    later = points[points.index(best) + 1 :]
    assert not [
        p for p in later if p.candidate == best.candidate and p.concurrency < best.concurrency
    ]


def test_a_measured_candidate_is_ruled_out_by_its_measurement():
    points = [measure(one, load) for one in SIZES for load in LOADS]
    own = max(value(point) for point in points if point.candidate == SIZES[0])
    why = next_round(SIZES, GOAL, points).ruled_out[SIZES[0].name]
    assert why.startswith(f"It reached {own / max(map(value, points)):.0%} of the best")


def test_idle_gpus_of_a_held_node_count_as_cost():
    alone, on_a_node = (
        next_round([one], GOAL) for one in (SIZES[0], replace(SIZES[0], idle_gpus=7))
    )
    assert on_a_node.grid_gpu_seconds == pytest.approx(8 * alone.grid_gpu_seconds)
