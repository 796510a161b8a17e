import json
import subprocess
import sys
from pathlib import PurePath
from types import SimpleNamespace

import pytest
from msgspec.structs import asdict, replace

from benchmarks.studies import deployment, entry, records, version
from servemake.analysis.ranking import groups_of
from servemake.cli.app import main
from servemake.errors import InputError
from servemake.formats.points import Load
from servemake.metrics.collect import collect
from servemake.metrics.importers.detection import parse
from servemake.metrics.importers.grouping import with_imports
from servemake.metrics.settings import ReportSettings
from servemake.metrics.summary import summarize
from servemake.report.export.inferencex import aggregates
from servemake.report.export.points_csv import read_csv
from servemake.store.inventory import Inventory


@pytest.fixture
def servemake(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr("sys.argv", ["servemake", *map(str, arguments)])
        with pytest.raises(SystemExit) as exited:
            main()
        out, err = capsys.readouterr()
        lines = [json.loads(line) for line in out.splitlines() if line[:1] == "{"]
        return SimpleNamespace(returncode=exited.value.code, stdout=out, stderr=err, lines=lines)

    return run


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


def test_a_gpu_count_is_asked_for_and_then_kept(servemake, result):
    first = servemake("import", result("a.json"), "--json")
    assert "--gpus" in first.stderr
    assert (first.lines[0]["gpus"], first.lines[0]["total_tok_s_per_gpu"]) == (None, None)
    servemake("import", "a.json", "--gpus", 4, "--name", "a|b")
    assert servemake("import", "a.json", "--json").lines[0]["total_tok_s_per_gpu"] == 75
    summary = servemake("export").stdout
    assert "1 valid point" in summary
    assert r"| a\|b, imported | concurrency 2 | 4 GPUs | 75.0 |" in summary


def test_import_goes_on_past_a_bad_file(servemake, result):
    done = servemake("import", "missing.json", result("a.json"), "--json")
    assert (done.returncode, len(done.lines)) == (2, 1)
    assert servemake("import", result("b.json", completed=0)).returncode == 1


def test_every_shared_result_imports(servemake, shared):
    done = servemake("import", shared / "results", "--json")
    assert "error" not in done.stderr
    assert sum("valid" in line for line in done.lines) == 33
    assert [line["failed"] for line in done.lines if line.get("valid") is False] == [640]


def test_a_regression_exits_with_1(servemake, result):
    servemake("import", result("a.json"), "--name", "before", "--gpus", 1)
    servemake("import", result("b.json", rate=90), "--name", "after", "--gpus", 1)
    worse = servemake("compare", "before", "after", "--json")
    assert (worse.returncode, [line["verdict"] for line in worse.lines]) == (1, ["worse"])
    assert servemake("compare", "b.json", "a.json").returncode == 0
    assert servemake("compare", "before", "after", "--threshold", 15).returncode == 0
    assert servemake("compare", "before", "afterr").returncode == 2


def test_two_studies_compare_through_their_tables(servemake, tabulate, layout, tmp_path):
    for name, speed in ("old.csv", 1.0), ("new.csv", 0.8):
        tabulate([entry("a", version(layout, deployment(), [2, 8], speed=speed))])
        layout.points_csv.rename(tmp_path / name)
    done = servemake("compare", "old.csv", "new.csv", "--json")
    assert (done.returncode, [line["verdict"] for line in done.lines]) == (1, ["worse"] * 2)


def test_a_table_may_have_blank_rows_and_a_bad_cell_is_named(tabulate, layout):
    (row,) = tabulate([entry("a", version(layout, deployment(), [2]))])
    text = layout.points_csv.read_text()
    layout.points_csv.write_text(f"{text},,,\n  \n")
    assert [len(series.rows) for series in read_csv(layout.points_csv)] == [1]
    layout.points_csv.write_text(text.replace(row["total_tok_s_per_gpu"], "-1"))
    with pytest.raises(InputError, match=r":2: .*total_tok_s_per_gpu must be a number"):
        read_csv(layout.points_csv)


def test_a_summary_is_printed_in_any_locale(tmp_path, result, monkeypatch):
    def printed(*arguments):
        command = [sys.executable, "-m", "servemake", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "Zoë" in printed("import", result("a.json"), "--gpus", "1", "--name", "Zoë")
    assert "≤" in printed("export")


def test_exported_points_import_with_the_same_values(layout):
    entries = [entry("a", version(layout, deployment(2, 1), [2, 8], failed={8: 5}))]
    (measured,) = collect(layout, Inventory(entries=entries), ReportSettings()).series
    ((name, content),) = aggregates([measured])
    own = measured.rows[0].values
    assert content["output_tput_per_gpu"] == pytest.approx(own["output_tok_s"] / 4)
    file = parse(json.dumps(content).encode(), PurePath(name))
    (back,) = with_imports([], [file], ReportSettings())
    assert {"tpot_p50_ms", "ttft_std_ms", "output_tok_s"} <= back.rows[0].values.keys()
    assert back.setup.topology == measured.setup.topology
    assert back.rows[0].values == pytest.approx({key: own[key] for key in back.rows[0].values})


def test_the_mocker_is_neither_ranked_nor_exported_with_real_engines(layout):
    mocker = replace(deployment(2), engine="mocker", faked_work=("mocker engine",))
    shapes = {"real": deployment(), "mocker": mocker}
    entries = [entry(name, version(layout, shape, [2])) for name, shape in shapes.items()]
    study = collect(layout, Inventory(entries=entries), ReportSettings()).series
    assert [group.simulated for group in groups_of(study)] == [False, True]
    assert [name.split("_")[1] for name, _ in aggregates(study)] == ["real"]


def test_faked_work_is_told_when_tables_are_compared(servemake, tabulate, layout, tmp_path):
    for name, faked in ("old.csv", ("load-format: dummy",)), ("new.csv", ()):
        tabulate([entry("a", version(layout, replace(deployment(), faked_work=faked), [2]))])
        layout.points_csv.rename(tmp_path / name)
    assert "a fakes work." in servemake("compare", "old.csv", "new.csv").stderr


def test_our_own_json_imports_with_its_verdicts():
    point = Load(isl=128, osl=16, concurrency=2, requests=20)
    metrics = asdict(summarize(point, records(point, deployment())))
    common = {"model": "m", "gpus": 8, "simulated": True} | metrics
    lines = [common | {"valid": True}, common | {"concurrency": 4, "valid": False, "reason": "lag"}]
    file = parse("\n".join(map(json.dumps, lines)).encode(), PurePath("l.jsonl"))
    (series,) = with_imports([], [file], ReportSettings())
    assert [(row.status, row.reason) for row in series.rows] == [("valid", ""), ("invalid", "lag")]
    assert series.rows[0].values["total_tok_s_per_gpu"] == metrics["total_tok_s"] / 8
    assert series.setup.simulated


def test_a_summary_is_written_through_a_link(servemake, tmp_path):
    (tmp_path / "link.md").symlink_to("target.md")
    servemake("export", "--output", "link.md")
    assert (tmp_path / "target.md").read_text().startswith("# ")
