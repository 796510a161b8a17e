"""Checks that exported tables and files are read back with the same values."""

import json
from pathlib import PurePath

import pytest
from msgspec.structs import asdict, replace

from benchmarks.studies import deployment, entry, records, version
from servemake.analysis.ranking import groups_of
from servemake.errors import InputError
from servemake.formats.points import Load
from servemake.metrics.collect import collect
from servemake.metrics.importers.detection import parse
from servemake.metrics.settings import ReportSettings
from servemake.metrics.summary import summarize
from servemake.report.export.inferencex import aggregates
from servemake.report.export.points_csv import read_csv
from servemake.store.inventory import Inventory
from tests.metrics.result_files import parsed, series_of


def test_a_csv_may_have_the_sep_line_of_excel_and_spaces_after_separators(tmp_path):
    cells = dict.fromkeys(("labels", "topology", "request_rate", "isl", "osl", "reason"), "")
    cells |= {"recipe": "a", "model": "m", "workload": "w", "simulated": "FALSE"}
    cells |= {"concurrency": "4", "status": "Valid ", "output_tok_s": "12,5"}
    path = tmp_path / "points.csv"
    path.write_text("\r\n".join(["sep=;", "; ".join(cells), "; ".join(cells.values())]))
    ((row,),) = (series.rows for series in read_csv(path))
    assert (row.concurrency, row.values) == (4, {"output_tok_s": 12.5})


def test_a_table_may_have_blank_rows_and_a_bad_cell_is_named(tabulate, layout):
    (row,) = tabulate([entry("a", version(layout, deployment(), [2]))])
    text = layout.points_csv.read_text()
    layout.points_csv.write_text(f"{text},,,\n  \n")
    assert [len(series.rows) for series in read_csv(layout.points_csv)] == [1]
    layout.points_csv.write_text(text.replace(row["total_tok_s_per_gpu"], "-1"))
    with pytest.raises(InputError, match=r":2: .*total_tok_s_per_gpu must be a number"):
        read_csv(layout.points_csv)


def test_exported_points_import_with_the_same_values(layout):
    entries = [entry("a", version(layout, deployment(2, 1), [2, 8], failed={8: 5}))]
    (measured,) = collect(layout, Inventory(entries=entries), ReportSettings()).series
    ((name, content),) = aggregates([measured])
    own = measured.rows[0].values
    assert content["output_tput_per_gpu"] == pytest.approx(own["output_tok_s"] / 4)
    (back,) = series_of(parsed(content, name))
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


def test_the_json_of_servemake_load_imports_with_its_verdicts():
    point = Load(isl=128, osl=16, concurrency=2, requests=20)
    metrics = asdict(summarize(point, records(point, deployment())))
    common = {"model": "m", "gpus": 8, "simulated": True} | metrics
    lines = [common | {"valid": True}, common | {"concurrency": 4, "valid": False, "reason": "lag"}]
    file = parse("\n".join(map(json.dumps, lines)).encode(), PurePath("l.jsonl"))
    (series,) = series_of(file)
    assert [(row.status, row.reason) for row in series.rows] == [("valid", ""), ("invalid", "lag")]
    assert series.rows[0].values["total_tok_s_per_gpu"] == metrics["total_tok_s"] / 8
    assert series.setup.simulated
