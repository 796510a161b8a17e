"""Checks that the tables show crashes, clusters and every attempt."""

import csv

from msgspec.structs import replace

from benchmarks.studies import START, deployment, entry, version
from servemake.analysis.compare import compare
from servemake.cli.compare_arguments import pairs_in_study
from servemake.formats.results import Diagnosis
from servemake.metrics.collect import Collector
from servemake.metrics.settings import ReportSettings
from servemake.report.stages import write_tables
from servemake.store.inventory import Crash, Inventory, PastAttempt
from tests.report.stored import section

SETTINGS = ReportSettings()
OOM = Diagnosis(cause="agg-0 at 10.1.2.3 ran out of GPU memory.")


def compared(layout, inventory, before, after, cluster=""):
    pairs = pairs_in_study(Collector(layout, inventory, SETTINGS), before, after, SETTINGS, cluster)
    return [compare(*pair, 3) for pair in pairs]


def test_a_crashed_load_is_shown_and_fails_the_gate(build, tabulate, layout):
    old = version(layout, deployment(), [2, 16])
    crash = Crash(point=old.asked[1], diagnosis=replace(OOM, point=old.asked[1]), at=START)
    now = replace(version(layout, deployment(flag=1), [2]), crashes=[crash])
    entries = [entry("m", now, history=[old])]
    page, text = build(entries), "crashed at concurrency 16"
    assert all(text in section(page, name) for name in ("best", "attention", "trends"))
    assert "10.1.2.3" not in page
    found = [(row["concurrency"], row["status"], row["valid"]) for row in tabulate(entries)]
    assert found == [("2", "valid", "true"), ("16", "failed", "false")]
    (result,) = compared(layout, Inventory(entries=entries), "m~1", "m")
    assert result.failures == [
        "Crashed at concurrency 16: agg-0 at <address> ran out of GPU memory."
    ]


def test_clusters_stand_side_by_side(build, tabulate, layout):
    def on(cluster, speed, **fields):
        shown = version(layout, deployment(cluster=cluster), [2], speed=speed)
        return entry("r", shown, cluster=cluster, **fields)

    past = version(layout, deployment(cluster="a", old=1), [2], speed=2)
    entries = [on("a", 1, history=[past]), on("b", 1.5)]
    assert [(row["recipe"], row["cluster"]) for row in tabulate(entries)] == [
        ("r", "a"),
        ("r", "b"),
    ]
    assert "ahead of r@a" in section(build(entries), "best")
    (result,) = compared(layout, Inventory(entries=entries), "r~1", "r", cluster="a")
    assert (result.before.name, result.regressed) == ("r@a~1", True)


def test_recipes_that_differ_in_workload_are_one_deployment_with_one_name(build, layout):
    def recipe(isl, **fields):
        one = entry("m", version(layout, deployment(), [2], isl=isl), **fields)
        return replace(one, selector=f"recipes/m-{isl}.yaml")

    cards = section(build([recipe(1024), recipe(8192)]), "deployments")
    assert cards.count('<details class="card"') == 1
    assert "recipes/m-1024.yaml" in cards and "recipes/m-8192.yaml" in cards
    assert "concurrency [2], requests [20]" in cards
    entries = [recipe(1024), recipe(8192, outdated=True)]
    study = Collector(layout, Inventory(entries=entries), SETTINGS).tables().series
    assert [(one.name, one.stale) for one in study] == [("m", False), ("m-stale", True)]


def test_history_has_every_attempt_and_any_two_can_be_compared(layout):
    shape = deployment()
    first = version(layout, shape, [2], speed=2)
    (layout.root / first.points[0].file).rename(layout.root / "first.json.gz")
    second = version(layout, shape, [2])
    files = ["first.json.gz", second.points[0].file]

    def attempt(driver, **fields):
        place = {"recipe": "m", "deployment_key": shape.key, "job": "1", "at": START}
        return PastAttempt(conditions={"driver": driver}, **place, **fields)

    inventory = Inventory(
        entries=[entry("m", second)],
        attempts=[
            attempt("570", file=files[0]),
            attempt("580", point=second.asked[0], failure=OOM.cause),
            attempt("580", file=files[1], is_current=True),
        ],
        deployments={shape.key: shape},
        metrics={"m": files},
    )
    write_tables(layout, inventory, SETTINGS)
    rows = list(csv.DictReader(layout.history_csv.read_text().splitlines()))
    assert [(row["status"], row["conditions"], row["current"]) for row in rows] == [
        ("valid", "driver=570", "false"),
        ("failed", "driver=580", "false"),
        ("valid", "driver=580", "true"),
    ]
    assert all(row["measured_at"].startswith("2026-03-01") for row in rows)
    assert float(rows[0]["tpot_p50_ms"]) < 0.6 * float(rows[2]["tpot_p50_ms"])
    (result,) = compared(layout, inventory, *files)
    assert result.regressed and result.differences == [("driver", "570", "580")]


def test_a_glob_passes_over_hidden_recipes_and_a_name_finds_them(layout):
    def recipe(name, **fields):
        past = version(layout, deployment(name=name, old=1), [2])
        return entry(name, version(layout, deployment(name=name), [2]), history=[past], **fields)

    settings = ReportSettings(hide=("gone",))
    inventory = Inventory(entries=[recipe("kept"), recipe("gone", outdated=True)])
    for glob, name in ("*", "kept"), ("gone", "gone"):
        collector = Collector(layout, inventory, settings)
        ((_, after),) = pairs_in_study(collector, f"{glob}~1", glob, settings, "")
        assert after.name == name
