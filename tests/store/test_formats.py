"""A study stored by each released format opens whole, with its own Snakefile and profiles."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from servemake.errors import InputError
from servemake.formats.keys import content_key
from servemake.formats.results import JobRecord
from servemake.store.files import load
from tests.studies import until

STORED = sorted(Path(__file__).parent.glob("format-*/"))


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
def test_a_released_format_opens(study, stored):
    shutil.copytree(stored, study.root, dirs_exist_ok=True)
    then = study.points()
    assert "New jobs: 0" in study.run()
    assert {row["state"] for row in study.status().values()} == {"fresh"}
    assert len(then) == 3
    for old, new in zip(then, study.points(), strict=True):
        # A point that was measured once now has an interval too, from its own requests.
        stated = {name: text for name, text in old.items() if text or not name.endswith("_ci95")}
        assert {column: new[column] for column in stated} == stated


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "job.json").write_text('{"format": 999}')
    with pytest.raises(InputError, match="needs a newer servemake"):
        load(tmp_path / "job.json", JobRecord)


def queue_as_format_1(study, launcher):
    """Leaves the files of a job that 0.1.0 had rendered, and returns the job's name."""
    shutil.copytree(
        STORED[0], study.root, dirs_exist_ok=True, ignore=shutil.ignore_patterns("results")
    )
    spec = json.loads(Path(__file__).with_name("format-1-order.json").read_text())
    spec |= {"launcher": launcher, "python": sys.executable}
    job, key = spec["id"], content_key(spec["plan"]["deployment"]["settings"])
    record = {"format": 1, "id": job, "deployment_key": key, "state": "queued"}
    study.write(f"results/jobs/{job}/order.json", json.dumps(spec))
    study.write(f"results/jobs/.open/{job}", "")
    record["submitted_at"] = "2026-01-01T00:00:00Z"
    study.write(f"results/measurements/{key}/job-{job}.json", json.dumps(record))
    return job


def test_a_job_that_format_1_queued_is_adopted_and_runs(slurm_study):
    study = slurm_study
    job = queue_as_format_1(study, "srun")
    output = study.root / f".snakemake/slurm_logs/rule_cluster_job/results_{job}/%j.log"
    output.parent.mkdir(parents=True)
    # The Slurm executor had the compute node start the job through Snakemake.
    command = (
        f"exec {sys.executable} -m snakemake --target-jobs cluster_job:results=results,job={job} "
        "--allowed-rules cluster_job --cores 1 --force --nolock --mode remote --jobs 1 "
        "--executor slurm-jobstep"
    )
    options = ["--hold", "--parsable", "--nodes=2", f"--chdir={study.root}", f"--output={output}"]
    slurm_id = study.cluster.run("sbatch", *options, f"--wrap={command}").strip()
    call = study.start("results/points.csv")
    until(lambda: f"is queued as Slurm job {slurm_id}" in call.output())
    study.cluster.run("scontrol", "release", slurm_id)
    assert call.wait() == 0, call.output()
    assert [(record["id"], record["state"]) for record in study.jobs()] == [(job, "finished")]
    assert {row["state"] for row in study.status().values()} == {"fresh"}


def test_an_open_job_that_cannot_be_read_is_named_and_not_submitted_again(study):
    job = queue_as_format_1(study, "srun")
    study.write(f"results/jobs/{job}/order.json", '{"format": 999}')
    assert f"The job {job} may still be queued" in study.run(status=2)
    assert len(study.jobs()) == 1
