"""Real jobs observe what they run with, and studies survive git."""

import pytest

from servemake.cluster.conditions.files import WHOLE_BYTES, Files, RemoteFiles
from tests.studies import StudyFolder, until


def speeds(study):
    return {
        int(p["concurrency"]): round(float(p["tpot_p50_ms"]))
        for p in study.points()
        if p["valid"] == "true"
    }


def test_an_engine_that_is_upgraded_and_then_crashes(study):
    study.mock_recipe()
    study.measure()
    study.edit("bin/mock-engine", "STEP_MS = 2", "STEP_MS = 8")
    study.edit("bin/mock-engine", "MOST_STREAMS = 1000", "MOST_STREAMS = 3")
    assert "program mock-engine" in study.status()["m"]["reasons"][0]
    assert "out of GPU memory" in study.measure(status=1)
    assert speeds(study) == {2: 8}
    assert study.status()["m"]["state"] == "failed"
    assert "out of GPU memory" in str(study.points("history.csv"))
    assert "out of GPU memory" in study.run("compare", "m~1", "m", program="servemake", status=1)


def test_two_clones_merge_without_a_conflict(study, tmp_path):
    study.mock_recipe()
    study.write(".gitignore", "/*\n!/results\n/results/*\n!/results/measurements\n")
    study.git("init", "-qb", "main")
    study.git("commit", "-qm", "Start", "--allow-empty")
    study.git("clone", "-q", ".", tmp_path / "other")
    with StudyFolder(tmp_path / "other") as other:
        other.mock_recipe()
        other.write(".gitignore", (study.root / ".gitignore").read_text())
        other.write("model/model.safetensors", "other weights")
        for clone in (study, other):
            clone.measure()
            clone.git("add", "-A")
            clone.git("commit", "-qm", "Measure")
        ours = study.points()
        study.git("pull", "-q", "--no-rebase", other.root, "main")
    assert "New jobs: 0" in study.measure()
    assert study.points() == ours
    assert len(study.points("history.csv")) == 4


def test_weights_that_change_while_the_job_is_queued(slurm_study):
    study = slurm_study
    weights = study.root / "model/model.safetensors"
    study.mock_recipe(
        roles={"agg": {"args": {"step-from": str(weights)}}}, sbatch_directives={"hold": ""}
    )
    call = study.start("results/points.csv")
    (slurm_id,) = until(study.queue)
    weights.write_text("8")
    study.cluster.run("scontrol", "release", slurm_id)
    assert call.wait() == 0, call.output()
    assert speeds(study) == {2: 8, 4: 8}
    weights.write_text("2")
    assert study.status()["m"]["state"] == "stale"


def test_a_model_that_changes_on_an_ssh_host(ssh_study):
    study, model = ssh_study, ssh_study.root / "model"
    study.mock_recipe(model={"path": str(model)})
    study.site(default_bash_preamble=f"PATH='{study.root}/bin':$PATH")
    study.measure()
    assert study.status()["m"]["state"] == "fresh"
    study.write("model/generation_config.json", "{}")
    assert "model files" in study.status()["m"]["reasons"][0]


@pytest.mark.parametrize("size", [10, WHOLE_BYTES + 11])
def test_a_file_has_one_digest_here_and_over_ssh(tmp_path, size):
    with (file := tmp_path / "a weight").open("wb") as content:
        content.truncate(size)
        content.seek(size // 2)
        content.write(b"x")
    here, there = Files(), RemoteFiles("host", lambda _, argv: list(argv))
    assert here.digests([file]) == there.digests([file])
    assert here.walk(tmp_path) == there.walk(tmp_path) == {"a weight": size}
    assert here.walk(file) == there.walk(file) == {"": size}
