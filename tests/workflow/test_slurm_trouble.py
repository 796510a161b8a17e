"""Slurm is busy, down or strict, and no job is lost or submitted twice."""

import os
import shutil
import signal
import time

import pytest

from tests.studies import until

TIMED_OUT = "echo 'error: Socket timed out on send/recv operation' >&2; exit 1"


def stand_in(study, program, script):
    """Puts a script before one of Slurm's programs. $real is the program itself."""
    study.write(
        f"bin/{program}", f'#!/bin/sh\nreal={shutil.which(program)}\n{script}\nexec $real "$@"\n'
    ).chmod(0o755)


def assert_measured_once(study, recipes=1):
    assert [point["valid"] for point in study.points()] == ["true"] * 2 * recipes
    assert [job["state"] for job in study.jobs()] == ["finished"] * recipes


def test_names_that_look_like_options_are_submitted(slurm_study):
    slurm_study.mock_recipe(slurm={"partition": "gpu-c", "account": "lab-Jones"})
    call = slurm_study.start("results/points.csv")
    listing = until(lambda: slurm_study.cluster.run("squeue", "-h", "-o", "%j %P %a").split())
    assert [word.lower() for word in listing] == ["m", "gpu-c", "lab-jones"]
    assert call.wait() == 0, call.output()


def test_an_sbatch_that_times_out_after_it_has_queued_the_job(slurm_study):
    slurm_study.mock_recipe()
    stand_in(
        slurm_study,
        "sbatch",
        f'case "$*" in *--parsable*) $real "$@"; echo >>submitted; {TIMED_OUT}; esac',
    )
    slurm_study.measure()
    assert (slurm_study.root / "submitted").read_text() == "\n"
    assert_measured_once(slurm_study)


def test_status_answers_while_slurm_does_not(slurm_study):
    study = slurm_study
    study.mock_recipe(sbatch_directives={"hold": ""})
    stand_in(study, "squeue", f"[ -e down ] && {{ {TIMED_OUT}; }}")
    call = study.start("results/points.csv")
    (slurm_id,) = until(study.queue)
    study.write("down", "")
    until(lambda: "Slurm does not answer" in call.output())
    row = study.status()["m"]
    assert (row["state"], row["slurm_job"]) == ("queued", slurm_id)
    study.cluster.run("scontrol", "release", slurm_id)
    assert call.wait() == 0, call.output()
    assert_measured_once(study)


def test_a_study_that_is_renamed_while_its_job_is_queued(slurm_study):
    study = slurm_study
    study.recipe(sbatch_directives={"hold": ""})
    call = study.start()
    until(lambda: "has been submitted" in call.output())
    os.killpg(call.pid, signal.SIGKILL)
    study.root = study.root.rename(study.root.with_name("renamed"))
    study.results = study.root / "results"
    study.recipe()
    study.measure()
    assert [job["state"] for job in study.jobs()] == ["cancelled", "finished"]
    until(lambda: not study.queue(), 30)


def test_three_calls_overlap_and_one_is_killed(slurm_study):
    study = slurm_study
    study.site(max_nodes=3)
    for name in "abcde":
        study.mock_recipe(f"{name}.yaml", name=name, environment={"NAME": name})
    calls = [
        study.start("results/points.csv", "--config", f"only={only}")
        for only in ("a,b,c", "b,c,d", "c,d,e,a")
    ]
    killed = until(lambda: next((c for c in calls if "has been submitted" in c.output()), None))
    os.killpg(killed.pid, signal.SIGKILL)
    for call in (call for call in calls if call is not killed):
        assert call.wait() == 0, call.output()
    study.measure()  # only the killed call may have asked for one of the recipes
    assert len(study.stored()) == len(study.points()) == 10
    spans = [
        (j["timeline"][1]["start"], j["timeline"][-1]["end"]) for j in study.jobs() if j["timeline"]
    ]
    assert max(sum(a <= start < b for a, b in spans) for start, _ in spans) <= 3


@pytest.mark.slow
def test_a_plain_user_on_a_strict_cluster(strict_study):
    """It has a slow prolog, reserved cores, a hidden partition and a limit of one job."""
    study = strict_study
    study.site(default_partition="hidden", use_exclusive_sbatch_directive=False)
    study.recipe()
    study.recipe("other.yaml", name="other", environment={"OTHER": "1"})
    study.recipe("third.yaml", name="third", environment={"OTHER": "2"})
    assert "waiting for its turn" in study.run()
    assert_measured_once(study, 3)
    assert next(iter(study.stored())).stat().st_uid != 0


@pytest.mark.slow
@pytest.mark.parametrize("when", ["at submission", "while polling"])
def test_slurmctld_is_down_for_a_minute(strict_study, when):
    study, cluster = strict_study, strict_study.cluster
    study.recipe(benchmark={"osl": 600})
    if when == "at submission":
        cluster.stop_controller()
    call = study.start()
    if when == "while polling":
        study.wait_for_point(1)
        cluster.stop_controller()
    time.sleep(60)
    cluster.start_controller()
    assert call.wait() == 0, call.output()
    assert_measured_once(study)
