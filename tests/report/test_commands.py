"""Checks `servemake import`, `compare` and `export`."""

import json
import subprocess
import sys

import pytest
from msgspec.structs import replace

from benchmarks.studies import deployment, entry, version
from tests.command_line import servemake


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def result(tmp_path):
    def write(name, rate=100, completed=10):
        run = {"model_id": "m", "num_prompts": 10, "completed": completed, "max_concurrency": 2}
        totals = {"duration": 5, "output_throughput": rate, "total_token_throughput": 3 * rate}
        (tmp_path / name).write_text(
            json.dumps(run | totals | {"p99_tpot_ms": 9, "p99_ttft_ms": 9})
        )
        return name

    return write


def test_a_gpu_count_is_asked_for_and_then_kept(result):
    first = servemake("import", result("a.json"), "--json")
    assert "--gpus" in first.stderr
    assert (first.json_lines[0]["gpus"], first.json_lines[0]["total_tok_s_per_gpu"]) == (None, None)
    servemake("import", "a.json", "--gpus", 4, "--name", "a|b")
    assert servemake("import", "a.json", "--json").json_lines[0]["total_tok_s_per_gpu"] == 75
    summary = servemake("export").stdout
    assert "1 valid point" in summary
    assert r"| a\|b, imported | concurrency 2 | 4 GPUs | 75.0 |" in summary


def test_import_goes_on_past_a_bad_file(result):
    done = servemake("import", "missing.json", result("a.json"), "--json", status=2)
    assert len(done.json_lines) == 1
    servemake("import", result("b.json", completed=0), status=1)


def test_every_shared_result_imports(shared):
    done = servemake("import", shared / "results", "--json", status=1)
    assert "error" not in done.stderr
    assert sum("valid" in line for line in done.json_lines) == 33
    assert [line["failed"] for line in done.json_lines if line.get("valid") is False] == [640]


def test_a_regression_exits_with_1(result):
    servemake("import", result("a.json"), "--name", "before", "--gpus", 1)
    servemake("import", result("b.json", rate=90), "--name", "after", "--gpus", 1)
    worse = servemake("compare", "before", "after", "--json", status=1)
    assert [line["verdict"] for line in worse.json_lines] == ["worse"]
    servemake("compare", "b.json", "a.json", status=0)
    servemake("compare", "before", "after", "--threshold", 15, status=0)
    servemake("compare", "before", "afterr", status=2)


def test_two_studies_compare_through_their_tables(tabulate, layout, tmp_path):
    for name, speed in ("old.csv", 1.0), ("new.csv", 0.8):
        tabulate([entry("a", version(layout, deployment(), [2, 8], speed=speed))])
        layout.points_csv.rename(tmp_path / name)
    done = servemake("compare", "old.csv", "new.csv", "--json", status=1)
    assert [line["verdict"] for line in done.json_lines] == ["worse"] * 2


def test_a_summary_is_printed_in_any_locale(tmp_path, result, monkeypatch):
    def printed(*arguments):
        command = [sys.executable, "-m", "servemake", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "Zoë" in printed("import", result("a.json"), "--gpus", "1", "--name", "Zoë")
    assert "≤" in printed("export")


def test_faked_work_is_told_when_tables_are_compared(tabulate, layout, tmp_path):
    for name, faked in ("old.csv", ("load-format: dummy",)), ("new.csv", ()):
        tabulate([entry("a", version(layout, replace(deployment(), faked_work=faked), [2]))])
        layout.points_csv.rename(tmp_path / name)
    assert "a fakes work." in servemake("compare", "old.csv", "new.csv").stderr


def test_a_summary_is_written_through_a_link(tmp_path):
    (tmp_path / "link.md").symlink_to("target.md")
    servemake("export", "--output", "link.md")
    assert (tmp_path / "target.md").read_text().startswith("# ")
