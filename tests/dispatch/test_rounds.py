"""Checks which jobs a call plans, and which it refuses, round by round."""

import pytest

from servemake.cluster.launchers.local import Local
from servemake.cluster.slurm.commands import SlurmBusy
from servemake.dispatch.preflight import once
from servemake.dispatch.rounds import Rounds
from servemake.dispatch.submission import Submitter
from servemake.study.inventory import take_inventory
from servemake.study.selection import select
from servemake.study.study import open_study
from tests.study.world import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path / "study")


def first_round(retry=None, **settings):
    study = open_study(settings)
    rounds = Rounds(study, select(study.settings, study.catalog), Local(), retry)
    return rounds.plan_next(study.snapshot(), [])


def test_a_job_that_waited_for_the_budget_keeps_its_points(world):
    world.recipe("urgent", slurm={"partition": "urgent"})
    world.run(budget=1.1)
    assert world.launches == [[2, 4], [2, 4]]


def test_a_job_that_waited_keeps_its_points_when_the_job_on_another_partition_failed(world):
    world.recipe("urgent", slurm={"partition": "urgent"})
    world.before_start = lambda: setattr(world, "dies_at_start", len(world.launches) == 1)
    world.run(budget=1.1)
    assert world.launches == [[], [2, 4]]


@pytest.mark.parametrize(("own", "given", "refused"), [("22.0", "23.0", 0), ("23.0", "22.0", 1)])
def test_the_checks_see_the_image_that_will_run(study, monkeypatch, own, given, refused):
    monkeypatch.chdir(study.root)
    known = {"setting": "max-num-seqs", "before": "0.23", "severity": "error", "reason": "Old."}
    study.configure(checks={"incompatibilities": [known]})
    study.recipe(model={"container": f"vllm/vllm-openai:v0.{own}"})
    planned = first_round(image=f"./vllm-0.{given}.sqsh")
    assert (len(planned.refused), len(planned.jobs)) == (refused, 1 - refused)


def test_a_search_from_the_config_needs_no_concurrencies_in_the_recipe(study, monkeypatch):
    monkeypatch.chdir(study.root)
    study.recipe(benchmark={"concurrencies": None})
    assert len(first_round(once, search=True).jobs) == 1


def test_an_option_of_the_call_wins_over_the_sites_default(study, monkeypatch):
    monkeypatch.chdir(study.root)
    study.recipe()
    study.site(default_sbatch_directives={"qos": "normal"})
    opened = open_study()
    selection = select(opened.settings, opened.catalog)
    rounds = Rounds(opened, selection, Local(), once, directives={"qos": "urgent"})
    (job,) = rounds.plan_next(opened.snapshot(), []).jobs.values()
    assert job.spec.launch.plan.allocation.directives["qos"] == "urgent"


def test_a_recipe_that_was_never_launched_leaves_the_tables_fresh(world):
    world.run()
    world.recipe("new", flag=7)
    with world.entered():
        study = open_study()
        snapshot, selection = study.snapshot(), select(study.settings, study.catalog)
        Rounds(study, selection, Local(), None).plan_next(snapshot, [])
        assert take_inventory(study, snapshot) == take_inventory(study)


def test_an_interrupt_cancels_a_job_whose_submission_timed_out(world, monkeypatch):
    with world.entered():
        study = open_study()
        submitter, (job,) = Submitter(study), first_round(once).jobs.values()

        def time_out(*_):
            submitter.interrupted.set()
            raise SlurmBusy("Socket timed out")

        monkeypatch.setattr(Local, "submit", time_out)
        monkeypatch.setattr("servemake.dispatch.submission.provide", lambda launch, *_: launch)
        submitter.write_scripts(job)
        submitter.run(job)
        submitter.close()
        assert study.layout.job(job.name).cancel_request.exists()
