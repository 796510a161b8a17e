"""Checks the text of the report's page and of its summary."""

import base64
import gzip
import re
import shutil
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from benchmarks.studies import START, deployment, entry, version
from servemake.formats.imports import Setup
from servemake.formats.records import Telemetry
from servemake.formats.results import Diagnosis, JobRecord
from servemake.metrics.settings import Ladder, ReportSettings, Slo
from servemake.metrics.tables import Row, SearchResult, Series, Tables, Workload
from servemake.report.export.inferencex import aggregates
from servemake.report.page.render import render_summary
from servemake.report.stages import read_tables
from tests.report.stored import edit_first_point, section


def test_an_empty_study_says_so(build, layout):
    assert "Nothing has been measured" in build([])
    assert layout.points_csv.read_text().startswith(
        "recipe,topology,isl,osl,concurrency,gpus,valid"
    )


def test_only_valid_current_real_points_are_recommended(build, layout):
    def fast(name, shape=None, failed=None, **fields):
        shape = shape or deployment(variant=name)
        return entry(name, version(layout, shape, [8], speed=3, failed=failed), **fields)

    faulty = fast("faulty")
    edit_first_point(layout, faulty.shown, faults=["a worker was lost"])
    page = build(
        [
            entry("honest", version(layout, deployment(), [8])),
            fast("lossy", failed={8: 4}),
            fast("outdated", outdated=True, state="stale"),
            fast("pretend", replace(deployment(2), simulated=True)),
            faulty,
        ]
    )
    best = section(page, "best")
    assert "honest" in best
    assert not any(name in best for name in ("lossy", "outdated", "pretend", "faulty"))
    assert "4 of 80 requests failed" in section(page, "attention")
    assert "a worker was lost" in section(page, "attention")
    plots = [path.read_text() for path in layout.plots.glob("*frontier*.svg")]
    assert not any("lossy" in plot or "faulty" in plot for plot in plots)
    shown = {tuple(w for w in ("honest", "pretend", "SIMULATED") if w in plot) for plot in plots}
    assert shown == {("honest",), ("pretend", "SIMULATED")}


def test_the_same_results_give_the_same_bytes(build, layout):
    def outputs():
        build(entries)
        paths = (layout.report, layout.points_csv, *layout.plots.iterdir())
        return {path.name: path.read_bytes() for path in paths}

    entries = [entry(name, version(layout, deployment(a=name), [2, 8])) for name in "ab"]
    first = outputs()
    shutil.rmtree(layout.work)
    entries.reverse()
    assert outputs() == first


def test_a_hidden_recipe_is_in_no_page_table_or_plot(build, layout):
    entries = [entry(name, version(layout, deployment(model=name), [2])) for name in ("a", "gone")]
    build(entries)
    assert list(layout.plots.glob("gone*"))
    assert "gone" not in build(entries, hide=("go*",)) + layout.points_csv.read_text()
    assert not list(layout.plots.glob("gone*"))


def test_text_stays_text_and_private_text_stays_out(build, layout):
    name = "=cmd() <script>alert(1)</script> $x^2$"
    shape = replace(
        deployment(cache="/home/alice/cache", **{"env HF_TOKEN": "hunter2"}),
        image="registry.corp.example:5000/vllm:0.5.10.1",
    )
    shown = version(layout, shape, [2, 8])
    lines = [f"\x1b[31m{name}", "http://gpu-17.corp.example:8000 at 10.1.2.3 /home/alice/x.py"]
    failure = replace(shown.jobs[0], diagnosis=Diagnosis(cause="died", log_lines=lines))
    sibling = entry("plain", version(layout, deployment(), [2]))
    notes = "<script>alert(2)</script> ![x](http://example.org/x.png) **bold**"
    page = build([entry(name, shown, failure=failure), sibling], notes=notes)
    assert page.count("<script>") == 1
    assert "<img" not in page
    assert "<strong>bold</strong>" in page
    assert "vllm:0.5.10.1" in page
    assert not any(word in page for word in ("alice", "hunter2", "corp.example", "10.1.2.3"))
    assert f"\n'{name}," in layout.points_csv.read_text()
    plot = ElementTree.parse(next(layout.plots.glob("*frontier*.svg")))
    assert name in list(plot.getroot().itertext())


def test_the_page_compares_versions_and_names_the_bottleneck(build, layout):
    loads = [256, 512, 1024, 2048]
    earlier = version(layout, deployment(1, 4, eager="true"), loads[:1], speed=0.4)
    entries = [
        entry("1p4d", version(layout, deployment(1, 4), loads), history=[earlier]),
        entry("4p1d", version(layout, deployment(4, 1), loads)),
    ]
    page = build(entries, comparisons=(Ladder(recipes=("1p4d", "4p1d", "8p8d")),))
    comparisons = section(page, "comparisons")
    assert "History of 1p4d" in comparisons
    assert "<code>eager</code> true" in comparisons
    assert "Nothing measured or imported is called &#39;8p8d&#39;" in comparisons
    assert "1p4d</a>: prefill or KV transfer is the bottleneck" in page
    assert "4p1d</a>: decode is the bottleneck" in page
    ratio = re.search(r"match at (\S+) prefill workers for each decode worker", page)[1]
    assert float(ratio) == pytest.approx(4.88 / 5.86, rel=0.03)  # requests a second
    assert "Their rates match" not in build(entries[:1])


def test_a_recipe_for_cpus_has_no_gpus(build, layout):
    page = build([entry("a", version(layout, replace(deployment(), gpu_type="cpu"), [2]))])
    assert "8 CPU slots at concurrency 2" in page
    assert not re.search(r"\d GPU", page)


def test_a_deployment_without_points_does_not_remove_the_simulated_banner(build, layout):
    pretend = version(layout, replace(deployment(), simulated=True), [2])
    entries = [entry("a", pretend), entry("b", version(layout, deployment(2), []))]
    assert "<b>Simulated.</b>" in build(entries)


def test_an_exit_status_comes_with_the_last_line_of_its_log():
    diagnosis = Diagnosis(cause="It exited with status 1.", log_lines=["loading", "no such flag"])
    job = JobRecord(
        id="j", deployment_key="k", state="failed", submitted_at=START, diagnosis=diagnosis
    )
    tables = Tables(series=[Series(name="a", setup=Setup(), failure=job)])
    assert "status 1. Its log ends: no such flag" in render_summary(tables, ReportSettings())


def test_faked_work_is_ranked_only_among_its_kind(build, layout):
    def recipe(name, speed, *faked):
        shape = replace(deployment(variant=name), faked_work=faked)
        return entry(name, version(layout, shape, [8], speed=speed))

    forced = [recipe(f"forced{n}", n, f"SGLANG_SIMULATE_ACC_LEN={n}") for n in (2, 3)]
    page = build([*forced, recipe("honest", 1), recipe("dummy", 4, "load-format: dummy")])
    picks = section(page, "best").split("<article>")[1:]
    names = [set(re.findall(r"honest|forced\d|>dummy", pick)) for pick in picks]
    assert names == [{"honest"}, {"forced2", "forced3"}, {">dummy"}]


def test_the_headline_tells_what_a_search_tried_and_a_narrow_pass():
    workload, slo = Workload(isl=8, osl=8), Slo(name="chat", tpot_p95_ms=9)
    values = {"total_tok_s_per_gpu": 100, "tpot_p95_ms": 8.89}
    row = Row(workload=workload, concurrency=22, status="valid", values=values, slos={"chat": True})
    found = SearchResult(workload=workload, probed=[8, 23, 28])
    series = Series(name="a", setup=Setup(gpus=1), rows=[row], searches=[found])
    text = render_summary(Tables(series=[series]), ReportSettings(slos=(slo,)))
    assert "Its search tried concurrency 23, 28 too" in text
    assert "It passed once, and narrowly: TPOT p95 was 8.89 of 9 ms." in text
    assert "may do more" not in text


def test_checks_that_could_not_be_made_are_shown(build, layout):
    shown = version(layout, deployment(), [2])
    edit_first_point(layout, shown, telemetry=Telemetry(unchecked=["queues: no /metrics"]))
    assert "queues: no /metrics" in section(build([entry("a", shown)]), "deployments")
    assert "queues: no /metrics" in layout.points_csv.read_text()


def test_a_large_study_shows_its_leaders_and_holds_all_its_points(build, layout, monkeypatch):
    monkeypatch.setattr("servemake.report.leaders.MOST_POINTS", 7)
    monkeypatch.setattr("servemake.report.leaders.LEADING_POINTS", 4)
    entries = [
        entry(f"d{n}", version(layout, deployment(a=n), [2, 8], speed=n, failed={2: 9 * (n == 1)}))
        for n in (1, 2, 3, 4)
    ]
    page = build(entries)
    assert set(re.findall(r">(d\d)</a>", section(page, "points"))) == {"d3", "d4"}
    assert "ahead of d3" in section(page, "best")
    assert ">d1</a>" in section(page, "attention")
    packed = base64.b64decode(re.search(r"gzip;base64,([^\"]+)", page)[1])
    assert gzip.decompress(packed) == layout.points_csv.read_bytes()


def test_a_mount_shows_no_account_and_keeps_its_value(build, layout):
    mounts = {"mount /home/alice/x/data": "data #12ab", "mount /home/alice/y/data": "data #34cd"}
    page = build([entry("a", version(layout, deployment(**mounts), [2]))])
    assert "alice" not in page
    assert "data #12ab" in page and "data #34cd" in page


def test_an_endpoint_with_two_pools_has_a_bottleneck_and_keeps_its_gpus(build, layout):
    shown = version(layout, deployment(1, 4), [256, 512])
    pools = {"prefill": 4, "decode": 16}
    endpoint = replace(shown.deployment, roles=(), slots=(), nodes=0, stated_gpus=pools)
    page = build([entry("a", replace(shown, deployment=endpoint))])
    assert "prefill or KV transfer is the bottleneck" in page
    (_, exported), _ = aggregates(read_tables(layout).series)
    assert (exported["num_prefill_gpu"], exported["num_decode_gpu"]) == (4, 16)
