"""Checks the rows of points.csv."""

import json

import pytest

from benchmarks.studies import deployment, entry, version
from servemake.formats.imports import ImportedFile, ImportedPoint, Score, Setup
from servemake.formats.points import Command, Search
from servemake.formats.records import (
    CommandRecords,
    SearchRecords,
)
from servemake.metrics.kinds import reasons_against
from servemake.metrics.settings import Slo
from servemake.store import files
from servemake.store.imports import save_import
from tests.report.stored import add_point

HARNESS = Command(benchmark_type="custom", settings={})


def test_values_follow_from_gpus_prices_and_slos(tabulate, layout):
    entries = [entry("a", version(layout, deployment(2, 1), [4, 256]))]
    slos = (Slo(name="chat", tpot_p95_ms=20.0),)
    low, high = tabulate(entries, prices={"*": 9.0, "H200": 2.0}, slos=slos)
    assert float(low["total_tok_s_per_gpu"]) == pytest.approx(float(low["total_tok_s"]) / 12)
    cost = 2 * 12 * 1e6 / 3600 / float(low["output_tok_s"])
    assert float(low["cost_per_m_output"]) == pytest.approx(cost)
    assert (low["meets chat"], high["meets chat"]) == ("true", "false")
    assert float(low["goodput chat"]) == pytest.approx(float(low["requests_s"]))
    assert float(high["goodput chat"]) == 0
    relaxed = tabulate(entries, slos=(Slo(name="chat", tpot_p95_ms=999.0),))[1]
    assert float(relaxed["goodput chat"]) > 0
    assert relaxed["cost_per_m_output"] == ""


def test_a_damaged_point_is_invalid_and_spares_the_rest(tabulate, layout):
    shown = version(layout, deployment(), [2, 8])
    (layout.root / shown.points[0].file).write_bytes(b"cut")
    assert [row["valid"] for row in tabulate([entry("a", shown)])] == ["false", "true"]


@pytest.mark.parametrize(("exit_status", "valid"), [(0, "true"), (3, "false")])
def test_an_external_harness_counts_with_its_result_files(tabulate, layout, exit_status, valid):
    shown = version(layout, deployment(), [])
    result = {"completed": 9, "num_prompts": 9, "duration": 1, "output_throughput": 80}
    files.write_atomically(layout.root / "out.json", json.dumps(result).encode())
    records = CommandRecords(exit_status=exit_status, duration_s=1, files=["out.json"])
    add_point(layout, shown, HARNESS, records)
    (row,) = tabulate([entry("a", shown)])
    assert (row["valid"], row["output_tok_s_per_gpu"]) == (valid, "10.0")


@pytest.mark.parametrize(("failed", "valid"), [(0, "true"), (9, "false")])
def test_a_harness_is_judged_by_its_stored_results_alone(tabulate, layout, failed, valid):
    values = {"requests": 9, "failed": failed, "output_tok_s": 80}
    points = [ImportedPoint(setup=Setup(), values=values)]
    records = CommandRecords(exit_status=0, duration_s=1, files=["gone.json"], points=points)
    shown = version(layout, deployment(), [])
    stored = add_point(layout, shown, HARNESS, records)
    (row,) = tabulate([entry("a", shown)])
    reasons = reasons_against(stored, 0.001)
    assert (row["valid"], row["reason"]) == (valid, "".join(reasons))


def test_imported_scores_gate_only_the_deployment_that_they_were_tied_to(tabulate, layout):
    def labels(key, shown, history=()):
        scores = [Score(task="gsm8k", metric="exact_match", value=0.5)]
        file = ImportedFile(tool="lm-eval", digest="d", name="a", deployment_key=key, scores=scores)
        save_import(layout, file)
        return [row["labels"] for row in tabulate([entry("a", shown, history=list(history))])]

    broken, mended = (version(layout, deployment(kv=kind), [2]) for kind in ("fp4", "fp8"))
    assert labels(broken.deployment.key, broken) == ["disqualified"]
    assert labels(broken.deployment.key, mended, [broken]) == labels(None, broken) == [""]


def test_the_table_marks_the_point_that_a_search_found(tabulate, layout):
    shown = version(layout, deployment(), [2, 16, 32])
    search = Search(load=shown.asked[0], limits=(("tpot", 95, 50),))
    add_point(layout, shown, search, SearchRecords(found=[16]))
    rows = tabulate([entry("a", shown)])
    assert [row["search_answer"] for row in rows] == ["", "TPOT p95 <= 50 ms", ""]
