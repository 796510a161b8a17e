"""The rules express the graph: any file can be asked for, and looking changes nothing."""

import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from servemake.errors import InputError
from servemake.workflow.snakemake_internals import Snakemake
from tests.studies import StudyFolder

THROUGH_THE_API = """
from pathlib import Path
from snakemake.api import SnakemakeApi
from snakemake.settings.types import ConfigSettings, DAGSettings, ResourceSettings

with SnakemakeApi() as api:
    workflow = api.workflow(ResourceSettings(cores=1), ConfigSettings(config={"only": "m"}))
    workflow.dag(DAGSettings(targets={"results/points.csv"})).execute_workflow()
"""


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    with StudyFolder(tmp_path_factory.mktemp("graph") / "study") as study:
        study.mock_recipe()
        study.run("results/PERF_REPORT.html")
        return study.root


@pytest.fixture
def copy(measured, study):
    study.mock_recipe()
    shutil.copytree(measured, study.root, dirs_exist_ok=True)
    return study


def summary(study):
    command = ["snakemake", "--summary"]
    table = subprocess.run(command, cwd=study.root, env=study.env, capture_output=True, text=True)
    heading, *rows = (line.split("\t") for line in table.stdout.splitlines())
    assert heading[0] == "output_file"
    assert {len(row) for row in rows} == {len(heading)}
    return {row[0]: row[-1] for row in rows}


def files(study):
    return {path: path.stat().st_mtime_ns for path in study.results.rglob("*")}


def test_the_report_as_a_target_measures(copy):
    assert [point["valid"] for point in copy.points()] == ["true", "true"]
    assert "tok/s" in copy.report()


def test_the_summary_knows_each_recipe_and_changes_nothing(copy):
    copy.mock_recipe("new.yaml", name="new", environment={"OTHER": "1"})
    before, plans = files(copy), summary(copy)
    assert plans["results/metrics/m.json"] == "no update"
    assert (
        plans["results/metrics/new.json"] == plans["results/PERF_REPORT.html"] == "update pending"
    )
    scripts = {name.split("/")[2][:2]: plan for name, plan in plans.items() if "/scripts" in name}
    assert scripts == {"m-": "no update", "ne": "update pending"}
    assert files(copy) == before


def test_deleted_files_are_rebuilt_by_name(copy):
    plot, *others = sorted(copy.results.glob("plots/*.svg"))
    (scripts,) = copy.results.glob("jobs/*/scripts")
    script = next(scripts.glob("commands/*.sh"))
    contents, kept = [plot.read_bytes(), script.read_bytes()], others[0].stat().st_mtime_ns
    plot.unlink()
    shutil.rmtree(scripts)
    copy.run(plot.relative_to(copy.root), scripts.relative_to(copy.root))
    assert [plot.read_bytes(), script.read_bytes()] == contents
    assert others[0].stat().st_mtime_ns == kept
    assert len(copy.jobs()) == 1


def test_writing_the_scripts_submits_and_records_nothing(study):
    study.mock_recipe()
    study.run("--until", "launch_scripts")
    (scripts,) = study.results.glob("jobs/*/scripts/commands")
    assert not study.jobs()
    study.measure()
    assert [job["state"] for job in study.jobs()] == ["finished"]
    assert list(study.results.glob("jobs/*/scripts/commands")) == [scripts]


def test_a_recipes_metrics_launch_only_that_recipe(study):
    study.mock_recipe()
    study.mock_recipe("other.yaml", name="other", environment={"OTHER": "1"})
    assert "New jobs: 1" in study.run(
        "results/metrics/other.json", "--workflow-profile=none", "-c1"
    )
    assert [job["id"][:5] for job in study.jobs()] == ["other"]


def test_the_python_api_runs_the_workflow(study):
    study.mock_recipe()
    study.run("-c", THROUGH_THE_API, program=sys.executable)
    assert len(study.points()) == 2


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--forcerun", "cluster_job"], "use --config rerun=NAME"),
        (["results/jobs/nope-1/scripts"], "There is no job nope-1"),
        (["results/metrics/mm.json"], "Did you mean `m`"),
        (["results/rehearsal/points.csv"], "rehearse=true"),
        (["--set-resources", "cluster_job:runtime=5"], "would have no effect"),
    ],
)
def test_what_cannot_be_done_gets_one_sentence(copy, arguments, told):
    assert told in "".join(re.findall("error: .*", copy.run(*arguments, status=2)))


def test_a_snakemake_that_lacks_what_we_use_is_named():
    with pytest.raises(InputError, match=r"lacks `dag\.forcefiles`"):
        Snakemake(SimpleNamespace(dag=SimpleNamespace())).mark_stale([])


def test_a_rule_that_fails_gets_one_message_and_loses_no_file(study):
    study.recipe()
    study.run()
    report = study.report()
    (study.results / "history.csv").unlink()
    (study.results / "history.csv").mkdir()
    assert "history.csv" in study.run("--forcerun", "tables", status=2)
    assert study.report() == report


def test_a_job_whose_scripts_were_left_behind_is_measured(study):
    study.recipe(benchmark={"concurrencies": [1]})
    study.measure()
    (first,) = study.results.glob("jobs/small-*")
    study.recipe(benchmark={"concurrencies": [1, 2]})
    study.run(f"results/jobs/{first.name[:-1]}2/scripts")
    study.measure()
    assert len(study.points()) == 2


def test_a_dry_run_tells_the_same_whether_or_not_it_lists_the_jobs(copy):
    copy.mock_recipe("new.yaml", name="new", environment={"OTHER": "1"})
    before, plain, listed = files(copy), copy.run("-n"), copy.run("-n", "--quiet", "host")
    assert "measure new" in plain
    assert "Nothing to be done" not in plain
    assert set(plain.splitlines()) < set(listed.splitlines())
    assert re.search(r"cluster_job +1", listed)
    assert files(copy) == before
