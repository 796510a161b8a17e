"""Tuning in the workflow: it measures only what may win, confirms it, and resumes."""

import os
import re
import signal

import pytest

from servemake.analysis.tunings import findings
from servemake.dispatch.tuning import evidence
from servemake.formats.results import Measurement
from servemake.store.files import load
from tests.studies import until
from tests.study.world import World

LOADS = (4, 8, 16, 32, 64)


@pytest.fixture
def world(tmp_path):
    """A token takes 4 ms, the flag's cost, and 1 ms for each stream. The SLO allows 50."""
    made = World(tmp_path / "study")
    made.per_stream_ms = 1
    (made.root / "recipes/m.yaml").unlink()
    for cost in (2, 16, 24, 40):
        made.recipe(f"cost{cost}", flag=cost, loads=LOADS)
    return made


def test_the_selected_recipes_are_candidates(world):
    world.run(tune=True)
    (tuning,) = (inventory := world.inventory()).tunings
    (winner,) = tuning.winners
    assert (tuning.state, winner.name, winner.concurrency, winner.runs) == (
        "answered",
        "cost2",
        32,
        3,
    )
    assert sum(map(len, world.launches)) < 4 * len(LOADS)
    assert {entry.state for entry in inventory.entries} == {"fresh"}
    launches = len(world.launches)
    world.run(tune=True)
    world.run(recipes=[f"results/{winner.recipe_file}"])
    assert len(world.launches) == launches
    assert world.inventory().tunings == [tuning]


def test_a_candidate_with_a_private_path_is_known_by_its_points(world):
    for cost in (2, 16, 24, 40):
        world.recipe(f"cost{cost}", flag=cost, loads=LOADS, environment={"LIB": "/home/me/lib"})
    world.run(most_rounds=12, tune=True)
    (tuning,) = world.inventory().tunings
    assert (tuning.state, tuning.winners[0].name) == ("answered", "cost2")


def test_points_that_teach_nothing_are_not_asked_for_again(world, monkeypatch):
    monkeypatch.setattr(evidence, "_measured", lambda *_: None)
    world.run(most_rounds=12, tune=True)
    assert len(world.launches) == 4
    assert "cannot be ranked" in world.inventory().tunings[0].ruled_out["cost2"]


def test_a_call_that_is_cut_short_resumes(world, tmp_path):
    whole = world.clone(tmp_path / "whole")
    whole.run(tune=True)
    world.run(most_rounds=2, tune=True)
    assert world.inventory().tunings[0].state == "running"
    world.run(tune=True)
    assert world.inventory().tunings[0].winners[0].name == "cost2"
    assert len(world.stored()) == sum(map(len, world.launches)) <= len(whole.stored()) + 3


def test_a_candidate_that_crashes_costs_one_launch(world):
    world.recipe("cost2", flag=2, loads=LOADS, roles={"agg": {"args": {"broken": True}}})
    world.run(tune=True)
    world.run(tune=True)
    (tuning,) = world.inventory().tunings
    assert world.launches.count([]) == 1
    assert tuning.winners[0].name == "cost16"
    assert "did not start" in tuning.ruled_out["cost2"] and tuning.failed == ["cost2"]


def test_one_call_ends_although_candidates_crash_under_their_first_load(world):
    world.crashes_above = 3
    world.run(tune=True)
    assert world.inventory().tunings[0].state == "answered"
    launches = len(world.launches)
    world.run(tune=True)
    assert len(world.launches) == launches <= 4


def test_a_winner_that_crashes_while_it_is_confirmed_gives_way(world):
    world.run(tune=True)
    for file in world.root.glob("results/measurements/*/*.gz"):
        if load(file, Measurement).point.repeat:
            file.unlink()
    world.crashes_above = 16
    world.run(tune=True)
    (tuning,) = world.inventory().tunings
    assert (tuning.state, tuning.winners[0].concurrency) == ("answered", 16)


def test_a_stall_while_the_winner_is_confirmed_costs_one_more_run_and_is_told(world):
    world.stalls = lambda point: point.repeat == 1
    world.run(tune=True)
    (tuning,) = world.inventory().tunings
    (winner,) = tuning.winners
    assert (winner.name, winner.concurrency, winner.runs, winner.strays) == ("cost2", 32, 3, 1)
    assert winner.tpot_ms == 38 and "One more run missed" in " ".join(findings(tuning))


def test_two_goals_for_one_workload_each_keep_their_answer(world):
    slos = [{"name": "fast", "tpot_p95_ms": 25}, {"name": "slow", "tpot_p95_ms": 50}]
    for name in ("fast", "slow"):
        world.recipe(name, loads=LOADS, tune={"gpus": 1, "slo": name})
    world.run(recipes=["recipes/fast.yaml", "recipes/slow.yaml"], slos=slos)
    found = sorted((one.name, one.winners[0].tpot_ms) for one in world.inventory().tunings)
    (_, fast_ms), (_, slow_ms) = found
    assert fast_ms <= 25 < slow_ms <= 50


def test_the_budget_ends_it_and_tells_what_more_would_buy(world):
    world.run(tune=True, budget=0.001)
    (tuning,) = world.inventory().tunings
    assert (tuning.state, world.launches) == ("budget", [])
    assert 0.001 < tuning.next_gpu_hours < tuning.grid_gpu_hours
    assert "Nothing is measured yet" in (said := " ".join(findings(tuning))) and "gain" not in said


def test_the_cheapest_is_told_with_its_cost(world):
    world.run(tune={"goal": "cost"}, prices={"cpu": 3.6})
    (winner,) = world.inventory().tunings[0].winners
    output_tok_s = winner.tok_s_per_gpu * 16 / (64 + 16)
    assert winner.cost_per_m_output == pytest.approx(1000 / output_tok_s, rel=0.05)


def test_a_winner_is_written_although_the_budget_has_no_room_to_confirm_it(world):
    world.run(most_rounds=2, tune=True)
    launches = len(world.launches)
    world.run(tune=True, budget=0.001)
    (tuning,) = world.inventory().tunings
    (winner,) = tuning.winners
    assert (tuning.state, winner.runs, len(world.launches)) == ("budget", 1, launches)
    assert (world.root / "results" / winner.recipe_file).exists()


def test_a_candidate_that_dies_under_a_heavy_load_may_win_with_a_lighter_one(world):
    for cost in (16, 24, 40):
        (world.root / f"recipes/cost{cost}.yaml").unlink()
    world.recipe("cost2", flag=2, loads=(4,))
    world.run()
    world.recipe("cost2", flag=2, loads=LOADS)
    world.crashes_above = 16
    world.run(tune=True)
    (tuning,) = world.inventory().tunings
    assert (tuning.state, tuning.winners[0].concurrency) == ("answered", 16)


def test_the_frontier_has_a_point_for_each_speed(world):
    world.run(tune={"goal": "frontier"})
    winners = world.inventory().tunings[0].winners
    assert {winner.name for winner in winners} == {"cost2"}
    assert len(winners) >= 3


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_a_large_space_under_slurm_is_killed_and_resumed(slurm_study):
    study = slurm_study
    study.configure(recipes=["examples/tuning.yaml"])
    study.edit(
        "examples/tuning.yaml",
        "  gpus: 4\n",
        "  gpus: 16\n  flags: {max-num-seqs: [16, 32]}\n",
    )
    call = study.start()
    until(lambda: "Round 3:" in call.output(), 400)
    os.killpg(call.pid, signal.SIGKILL)
    kept = study.stored()
    call = study.start()
    assert call.wait() == 0, call.output()
    launched, candidates = map(
        int, re.search(r"(\d+) of (\d+) candidates were", call.output()).groups()
    )
    assert candidates >= 200
    assert launched < candidates / 4
    assert kept.items() <= study.stored().items()
    assert "has had 3 runs" in study.report()
    print(call.output()[-900:])
