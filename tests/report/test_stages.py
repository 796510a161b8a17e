import base64
import gzip
import json
import re
import shutil
from datetime import datetime
from pathlib import Path
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from benchmarks.studies import START, deployment, entry, version
from servemake.formats.imports import ImportedFile, ImportedPoint, Score, Setup
from servemake.formats.points import Command
from servemake.formats.records import CommandRecords, Telemetry
from servemake.formats.results import Diagnosis, JobRecord, Measurement
from servemake.metrics.kinds import reasons_against
from servemake.metrics.parallel import spread
from servemake.metrics.settings import Ladder, ReportSettings, Slo
from servemake.metrics.tables import Row, SearchResult, Series, Tables, Workload
from servemake.report.export.inferencex import aggregates
from servemake.report.page.render import render_summary
from servemake.report.stages import read_charts, read_tables
from servemake.store import files
from servemake.store.imports import save_import
from servemake.store.inventory import StoredPoint


def section(page, name):
    return page.partition(f'<section id="{name}">')[2].partition("</section>")[0]


def test_an_empty_study_says_so(build, layout):
    assert "Nothing has been measured" in build([])
    assert layout.points_csv.read_text().startswith(
        "recipe,topology,isl,osl,concurrency,gpus,valid"
    )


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


def test_only_valid_current_real_points_are_recommended(build, layout):
    def fast(name, shape=None, failed=None, **fields):
        shape = shape or deployment(variant=name)
        return entry(name, version(layout, shape, [8], speed=3, failed=failed), **fields)

    faulty = fast("faulty")
    path = layout.root / faulty.shown.points[0].file
    files.save(path, replace(files.load(path, Measurement), faults=["a worker was lost"]))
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
    assert all(("SIMULATED" in plot) == ("pretend" in plot) != ("honest" in plot) for plot in plots)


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


def test_a_new_point_redraws_only_the_plots_that_show_it(build, layout):
    def stamps(loads):
        other = entry("other", version(layout, deployment(model="other"), [2, 8]))
        build([entry("mine", version(layout, deployment(model="mine"), loads)), other])
        return {path.name: path.stat().st_mtime_ns for path in layout.plots.glob("*.png")}

    before, after = stamps([2, 8]), stamps([2, 4, 8])
    redrawn = [name for name in after if after[name] != before[name]]
    assert any("frontier" in name for name in redrawn)
    assert not any(name.startswith("other") or "distribution" in name for name in redrawn)


def test_hidden_recipes_leave_every_file(build, layout):
    entries = [entry(name, version(layout, deployment(model=name), [2])) for name in ("a", "gone")]
    build(entries)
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


def test_ladders_history_and_advice(build, layout):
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


def test_a_deployment_without_points_does_not_lift_the_simulators_banner(build, layout):
    pretend = version(layout, replace(deployment(), simulated=True), [2])
    entries = [entry("a", pretend), entry("b", version(layout, deployment(2), []))]
    assert "<b>Simulated.</b>" in build(entries)


def test_slos_of_one_name_are_refused():
    with pytest.raises(ValueError, match="Two SLOs are called a"):
        ReportSettings(slos=(Slo(name="a", tpot_p95_ms=1), Slo(name="a", tpot_p95_ms=99)))


def test_imported_scores_gate_only_the_deployment_that_they_were_tied_to(tabulate, layout):
    def labels(key, shown, history=()):
        scores = [Score(task="gsm8k", metric="exact_match", value=0.5)]
        file = ImportedFile(tool="lm-eval", digest="d", name="a", deployment_key=key, scores=scores)
        save_import(layout, file)
        return [row["labels"] for row in tabulate([entry("a", shown, history=list(history))])]

    broken, mended = (version(layout, deployment(kv=kind), [2]) for kind in ("fp4", "fp8"))
    assert labels(broken.deployment.key, broken) == ["disqualified"]
    assert labels(broken.deployment.key, mended, [broken]) == labels(None, broken) == [""]


def test_a_damaged_point_is_invalid_and_spares_the_rest(tabulate, layout):
    shown = version(layout, deployment(), [2, 8])
    (layout.root / shown.points[0].file).write_bytes(b"cut")
    assert [row["valid"] for row in tabulate([entry("a", shown)])] == ["false", "true"]


@pytest.mark.parametrize(("exit_status", "valid"), [(0, "true"), (3, "false")])
def test_an_external_harness_counts_with_its_result_files(tabulate, layout, exit_status, valid):
    shown = version(layout, deployment(), [])
    result = {"completed": 9, "num_prompts": 9, "duration": 1, "output_throughput": 80}
    files.write_atomically(layout.root / "out.json", json.dumps(result).encode())
    stored = Measurement(
        deployment_key="",
        point=Command(benchmark_type="custom", settings={}),
        job="1",
        measured_at=START,
        records=CommandRecords(exit_status=exit_status, duration_s=1, files=["out.json"]),
    )
    files.save(layout.root / "point.json", stored)
    shown.points.append(StoredPoint(key="", file="point.json", attempts=1))
    (row,) = tabulate([entry("a", shown)])
    assert (row["valid"], row["output_tok_s_per_gpu"]) == (valid, "10.0")


def test_work_spread_over_processes_keeps_its_order_and_its_errors(tmp_path):
    assert spread(abs, [-1, -2, -3, -4, -5], processes=2) == [1, 2, 3, 4, 5]
    with pytest.raises(FileNotFoundError):
        spread(Path.read_text, [tmp_path / "a", tmp_path / "b"], processes=2)


def test_an_exit_status_comes_with_the_last_line_of_its_log():
    diagnosis = Diagnosis(cause="It exited with status 1.", log_lines=["loading", "no such flag"])
    job = JobRecord(
        id="j", deployment_key="k", state="failed", submitted_at=datetime.now(), diagnosis=diagnosis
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
    path, told = layout.root / shown.points[0].file, Telemetry(unchecked=["queues: no /metrics"])
    files.save(path, replace(files.load(path, Measurement), telemetry=told))
    assert "queues: no /metrics" in section(build([entry("a", shown)]), "deployments")
    assert "queues: no /metrics" in layout.points_csv.read_text()


@pytest.mark.parametrize(("failed", "valid"), [(0, "true"), (9, "false")])
def test_a_harness_is_judged_by_its_stored_results_alone(tabulate, layout, failed, valid):
    values = {"requests": 9, "failed": failed, "output_tok_s": 80}
    points = [ImportedPoint(setup=Setup(), values=values)]
    stored = Measurement(
        deployment_key="",
        point=Command(benchmark_type="custom", settings={}),
        job="1",
        measured_at=START,
        records=CommandRecords(exit_status=0, duration_s=1, files=["gone.json"], points=points),
    )
    files.save(layout.root / "point.json", stored)
    shown = version(layout, deployment(), [])
    shown.points.append(StoredPoint(key="", file="point.json", attempts=1))
    (row,) = tabulate([entry("a", shown)])
    reasons = reasons_against(stored, 0.001)
    assert (row["valid"], row["reason"]) == (valid, "".join(reasons))


def test_a_trend_marks_the_run_in_which_a_setting_changed(build, layout):
    past = [version(layout, deployment(build=n), [4, 64], speed=n) for n in (1, 2)]
    page = build([entry("a", version(layout, deployment(build=3), [4, 64]), history=past)])
    assert re.findall(r"Run (\d)</b>.*?(build \d → \d)", section(page, "trends")) == [
        ("3", "build 2 → 3"),
        ("2", "build 1 → 2"),
    ]
    assert section(page, "trends").count("tok/s at concurrency 64") == 3
    assert len(list(layout.plots.glob("*trend*.png"))) == 1


def test_input_length_is_an_axis_where_a_deployment_has_several(build, layout):
    entries = [entry(f"a{n}", version(layout, deployment(), [4, 16], isl=n)) for n in (512, 8192)]
    page = build(entries)
    assert "1 deployment ·" in page
    assert section(page, "lengths").count("At concurrency 16.") == 2
    assert section(page, "lengths").count("<use") == 4
    assert not section(build(entries[:1]), "lengths")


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


def test_imports_with_other_mean_lengths_get_charts_of_their_own(build, layout):
    def imported(isl, osl_mean):
        values = {"failed": 0, "output_tok_s": 9, "total_tok_s": 99, "osl_mean": osl_mean}
        values |= {"isl_mean": isl, "ttft_p50_ms": 9, "tpot_p50_ms": 9, "completed": 100}
        setup = Setup(model="example-70b", gpus=8)
        return ImportedPoint(setup=setup, isl=isl, osl=1024, concurrency=2, values=values)

    points = [imported(8192, 900), imported(8192, 700), imported(256, 900), imported(128, 900)]
    save_import(layout, ImportedFile(tool="sa-bench", digest="d", points=points))
    build([entry("a", version(layout, deployment(), [2], isl=isl)) for isl in (512, 8192)])
    names = [chart.name for chart in read_charts(layout, ReportSettings())]
    assert len(set(names)) == len(names)
    assert sum("frontier-e2e" not in name and "frontier" in name for name in names) == 6
