"""`budget=N` caps the GPU-hours of a call."""

import pytest

from servemake.cluster.launchers.local import Local
from servemake.dispatch.budget import Budget
from servemake.dispatch.preflight import once
from servemake.dispatch.rounds import Rounds
from servemake.study.selection import select
from servemake.study.study import open_study


@pytest.mark.parametrize(
    ("budget", "minutes"),
    [
        (100, [60, 60, 60]),
        (14, [60, 60, 60]),
        (12, [60, 60, 30]),
        (5, [60, 15]),
        (0.1, [1]),
        (0.01, []),
    ],
)
def test_the_time_limits_never_add_up_to_more(study, monkeypatch, budget, minutes):
    monkeypatch.chdir(study.root)
    opened = open_study()
    rounds = Rounds(
        opened, select(opened.settings, opened.catalog), Local(), once, budget=Budget(budget)
    )
    planned = rounds.plan_next(opened.snapshot(), [])
    specs = [job.spec for job in planned.jobs.values()]
    assert [spec.measuring.limit_s / 60 for spec in specs] == minutes
    assert (
        sum(s.launch.plan.deployment.held_gpus * int(s.launch.directives["time"]) for s in specs)
        <= budget * 60
    )
    assert all("no-requeue" in spec.launch.directives for spec in specs)
    assert len(planned.deferred) == 3 - len(minutes)


def test_time_that_a_job_leaves_goes_to_the_next(study):
    for name in "ab":
        study.mock_recipe(
            f"{name}.yaml", name=name, environment={"N": name}, slurm={"time_limit": "3"}
        )
    output = study.measure("budget=0.05")
    assert "1 more wait for room in the budget" in output
    assert len(study.points()) == 4
    study.mock_recipe("c.yaml", name="c", resources={"gpus_per_node": 8})
    assert "no room for c. That would take at most 8 GPU-hours" in study.measure("budget=0.1")
