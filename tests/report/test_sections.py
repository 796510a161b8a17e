"""Opens one report that has every section in a browser, at the width of a phone and of a desk."""

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect

from benchmarks.studies import START, build_report, deployment, entry, version
from servemake.formats.deployment import RoleShape
from servemake.formats.imports import ImportedFile, ImportedPoint, Setup
from servemake.formats.points import Eval, Needle, Search
from servemake.formats.records import EvalRecords, NeedleRecords, SearchRecords
from servemake.formats.results import Reproduction
from servemake.formats.tuning import Tuning, Winner
from servemake.metrics.settings import Ladder, ReportSettings
from servemake.report.page.render import SECTIONS
from servemake.store import files
from servemake.store.inventory import Inventory
from servemake.store.layout import Layout
from tests.conftest import ROOT, missing
from tests.report.stored import add_point, crashed_entry, edit_first_point

RECIPE = "name: fast\nenvironment: {GREETING: '<b>grüß</b>'}\n"
ROLES = {
    "prefill": {"tok_s": [9000] * 30, "waiting": [40] * 30, "watts": [690] * 30},
    "decode": {"tok_s": [0] * 30, "running": [0] * 30, "kv_use": [0.5] * 30, "watts": [90] * 30},
}


def fast(layout):
    shown = version(layout, deployment(**{"decode max-num-seqs": 64}), [2, 16], speed=1.5)
    shown.points.extend(version(layout, shown.deployment, [2, 16], isl=1024).points)
    edit_first_point(layout, shown, role_series=ROLES)
    for depth, answer in (10, "42"), (90, "7"):
        records = NeedleRecords(needle="42", answer=answer)
        add_point(layout, shown, Needle(length=4000, depth=depth), records)
    add_point(layout, shown, Search(load=shown.asked[0]), SearchRecords(found=[16], measured=2))
    reproduction = Reproduction(
        recipe=RECIPE, masked=("model.path",), commands={"decode on node0": "vllm serve /model"}
    )
    return entry("fast", replace(shown, reproductions=(reproduction,)))


def garbled(layout):
    roles = (RoleShape(name="agg", workers=1, gpus_per_worker=8),)
    shown = version(layout, deployment(**{"agg max-num-seqs": 64}), [16], speed=9)
    scores = EvalRecords(scores={"exact_match": (0.2, 0.01)}, samples=100)
    add_point(layout, shown, Eval(task="gsm8k", max_tokens=256), scores)
    return entry("garbled", replace(shown, deployment=replace(shown.deployment, roles=roles)))


def imported(layout):
    """Its file has no p95: one point passes by its p99, and one misses by its p90."""

    setup = Setup(model="other", gpus=1)

    def point(load, **latencies):
        values = {
            "requests": 9,
            "failed": 0,
            "output_tok_s": 9,
            "total_tok_s": 18,
            "ttft_p99_ms": 90,
        }
        return ImportedPoint(
            setup=setup, isl=64, osl=64, concurrency=load, values=values | latencies
        )

    points = [point(1, tpot_p99_ms=20), point(2, tpot_p90_ms=70)]
    file = ImportedFile(name="theirs", tool="aiperf", digest="0", points=points)
    files.save(layout.imports / "theirs.json", file)
    return "imports/theirs.json"


def tuning(best):
    winner = Winner(
        **{"name": "fast", "deployment_key": best.shown.deployment.key, "topology": "1p1d"},
        **{"gpus": 8, "concurrency": 16, "tok_s_per_gpu": 900, "ttft_ms": 200, "tpot_ms": 9},
        runs=2,
        last_measured_at=START.isoformat(),
    )
    found = {"winners": [winner], "ruled_out": {"slow": "crashed"}, "candidates": 9, "launched": 2}
    return Tuning(name="example-70b", at=START, goal="the SLO", state="answered", **found)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    layout = Layout(tmp_path_factory.mktemp("sections"))
    slow = crashed_entry(layout, "slow", "It ran out of memory.", ["CUDA OOM"])
    entries = [fast(layout), garbled(layout), slow]
    inventory = Inventory(entries=entries, imports=[imported(layout)], tunings=[tuning(entries[0])])
    settings = ReportSettings(
        thresholds={"gsm8k": 0.8, "needle": 0.5},
        comparisons=(Ladder(recipes=("slow", "fast")),),
        notes="A note.",
    )
    build_report(layout, inventory, settings)
    return layout.report


@pytest.fixture(scope="module", params=[390, 1280])
def page(browser, report, request):
    page = browser.new_page(viewport={"width": request.param, "height": 800}, offline=True)
    page.goto(report.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    yield page
    page.close()


def test_axe_finds_no_serious_violation_and_nothing_overflows(page):
    axe = ROOT / ".envs/axe/node_modules/axe-core/axe.min.js"
    page.evaluate(axe.read_text() if axe.exists() else missing("axe-core is not installed"))
    found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
    serious = [one for one in found if one["impact"] in ("serious", "critical")]
    assert {one["id"]: one["nodes"][0]["html"] for one in serious} == {}
    assert page.evaluate("document.documentElement.scrollWidth") == page.viewport_size["width"]
    expect(page.locator("section")).to_have_count(len(SECTIONS))


def test_the_answer_names_its_gpus_and_passes_over_a_garbled_model(page):
    expect(page.locator("#best .winner").first).to_contain_text("fast 8 H200 GPUs")
    expect(page.locator("#best")).not_to_contain_text("garbled")
    expect(page.locator("#accuracy tr", has_text="gsm8k")).to_contain_text("0.200")
    expect(page.locator("#accuracy td.worse")).to_contain_text("fail")
    expect(page.locator("#accuracy :is(.found, .missed)")).to_have_text(["✓", "✗"])


def test_comparisons_searches_tunings_and_failures_say_what_was_found(page):
    step = page.locator("#comparisons .card", has_text="slow → fast")
    expect(step.locator("td.better")).to_have_text("better")
    expect(step).to_contain_text("decode max-num-seqs unset → 64")
    expect(page.locator("#searches li")).to_contain_text("found concurrency 16")
    expect(page.locator("#tunings .winner")).to_contain_text("fast at concurrency 16")
    expect(page.locator("#tunings")).to_contain_text("2 of 9 candidates were launched")
    expect(page.locator("#tunings .winner a")).to_have_text("fast")
    expect(page.locator("#best article", has_text="8,192")).not_to_contain_text("may do more")
    expect(page.locator("#tunings .tag")).to_have_count(0)
    expect(page.locator("#attention li").first).to_contain_text("It ran out of memory")
    expect(page.locator(".diagnosis pre")).to_have_text("CUDA OOM")


def test_a_card_holds_its_recipe_or_else_all_its_settings(page):
    new, old = (page.locator("#deployments .card", has_text=name) for name in ("grüß", "garbled"))
    with page.expect_download() as download:
        new.get_by_text("Download fast.yaml").click()
    assert download.value.path().read_text() == RECIPE
    for text in "recipes=fast.yaml", "vllm serve /model", "Put your own into model.path":
        expect(new).to_contain_text(text)
    expect(old.locator("dt", has_text="agg max-num-seqs")).to_be_visible()
    expect(old.locator("li", has_text="agg max-num-seqs")).to_have_count(0)  # no sibling has agg


def test_a_verdict_without_its_percentile_names_the_one_that_proves_it(page):
    rows = page.locator("#points tbody tr", has_text="theirs")
    expect(rows.locator(".better")).to_contain_text("pass by a higher percentile")
    expect(rows.locator(".worse")).to_contain_text("fail TPOT p90")
    heading = page.locator("#points th", has_text="TPOT p90")
    assert "↕" in heading.evaluate("one => getComputedStyle(one, '::after').content")


def test_an_idle_decode_side_shows_beside_its_role(page):
    row = page.locator("#inside tr", has_text="decode")
    expect(row.locator("td")).to_contain_text(["decode", "▁" * 30 + " 0", "50%", "90"])
    row.locator("td").last.scroll_into_view_if_needed()
    expect(row.locator(".role")).to_be_in_viewport()
