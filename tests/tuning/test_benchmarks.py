"""The tuner against real measurements, and in large simulated spaces."""

import json
import os
import subprocess
import sys

import pytest

from benchmarks.tuning_spaces import Space, tune_space
from tests.conftest import ROOT


def test_it_is_within_5_percent_for_a_third_of_the_time_by_hand(shared):
    referee = [sys.executable, shared / "tools/replay.py", shared / "data/silicon/points.csv", "--"]
    tuner = [sys.executable, "-m", "benchmarks.tuning", "--refereed"]
    command = [*referee, *tuner, "--models", shared / "data/models"]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, check=True)
    result = json.loads(done.stdout)
    assert result["within_5_percent"] >= 0.95
    assert result["cost_of_grid"] <= result["by_hand_cost_of_grid"] / 3


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_large_spaces_take_a_tenth_of_the_grid():
    outcomes = [tune_space(Space(seed), side_by_side=2) for seed in range(500, 520)]
    assert sum(outcome.share_of_best >= 0.95 for outcome in outcomes) >= 19
    assert max(outcome.share_of_grid for outcome in outcomes) <= 0.1
