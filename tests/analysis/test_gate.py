"""Checks that `compare` fails on whatever is wrong with B, and on nothing else."""

import pytest
from msgspec.structs import replace

from servemake.analysis.compare import compare
from servemake.analysis.references import find_pairs
from servemake.cli.compare_arguments import pairs_of_tables
from servemake.errors import InputError
from servemake.metrics.settings import ReportSettings
from servemake.metrics.tables import (
    LongestInput,
    SearchResult,
)
from servemake.report.export.comparison import as_markdown
from servemake.report.export.points_csv import as_csv
from tests.rows import row, series

GOOD = series(row(100, 2), row(400, 16))
CRASH = replace(row(0, 16, status="failed"), values={}, reason="It ran out of memory.")
FASTER = row(150, 2)
SEARCH = [SearchResult(workload=FASTER.workload)]


@pytest.fixture
def through_csv(tmp_path):
    def run(before, after, edit=lambda text: text, name="b.csv"):
        (tmp_path / "a.csv").write_bytes(as_csv(before, ReportSettings()))
        (tmp_path / name).write_text(edit(as_csv(after, ReportSettings()).decode()))
        pairs = pairs_of_tables(str(tmp_path / "a.csv"), str(tmp_path / name))
        return [compare(*pair, 3) for pair in pairs]

    return run


@pytest.mark.parametrize(
    ("after", "cause"),
    [
        (series(FASTER, CRASH), "Crashed at concurrency 16: It ran out of memory."),
        (series(FASTER), "Lost at concurrency 16"),
        (series(FASTER, row(9, 16, status="invalid")), "Now invalid at concurrency 16"),
        (replace(GOOD, stale=True), "a is stale"),
        (
            replace(GOOD, stale=True, state="failed", reasons=["bad flag"]),
            "failed: bad flag",
        ),
        (series(*GOOD.rows, replace(CRASH, concurrency=64)), "Crashed at concurrency 64"),
        (replace(series(FASTER, CRASH), searches=SEARCH), "Crashed at concurrency 16"),
    ],
)
def test_a_fault_on_the_second_side_is_a_regression(through_csv, after, cause):
    for result in compare(GOOD, after, 3), *through_csv([GOOD], [after]):
        assert result.regressed
        assert cause in result.failures[0]
    assert not compare(after, GOOD, 3).failures


def test_loads_that_a_search_chose_and_a_known_crash_are_no_regression(through_csv):
    searched = replace(series(FASTER, replace(CRASH, concurrency=64)), searches=SEARCH)
    for before, after in (GOOD, searched), (series(row(100, 2), CRASH), series(FASTER, CRASH)):
        assert not compare(before, after, 3).regressed
        assert not through_csv([before], [after])[0].regressed


@pytest.mark.parametrize(("isl", "regressed"), [(1100, False), (950, False), (850, True)])
def test_searches_for_the_longest_input_are_compared_by_their_answers(through_csv, isl, regressed):
    def searched(found):
        longest = LongestInput(concurrency=1, slo="TTFT p95 <= 9 ms", isl=found, tolerance=0.05)
        search = SearchResult(workload=FASTER.workload, longest_input=longest)
        return replace(series(row(100, isl=found)), searches=[search])

    result = compare(searched(1000), searched(isl), 3)
    assert result.regressed == regressed == ("has held" not in result.summary)
    assert f"from 1,000 to {isl:,} tokens" in (result.failures or result.remarks)[0]
    assert not through_csv([searched(1000)], [searched(1100)])[0].regressed


def test_another_recipe_loses_only_the_points_that_it_asked_for():
    other = series(FASTER, name="b")
    assert not compare(GOOD, other, 3).regressed
    assert compare(GOOD, replace(other, unmeasured=[CRASH]), 3).regressed


def test_a_missing_recipe_is_a_regression_and_a_new_one_is_not(through_csv):
    kept, gone, new = (replace(GOOD, name=name) for name in ("kept", "gone", "new"))
    results = through_csv([kept, gone], [kept, new])
    assert [one.failures for one in results] == [[], ["gone is missing from B."], []]


def test_each_cluster_is_compared_with_itself(through_csv):
    def on(cluster, throughput):
        return replace(series(row(throughput), name=f"r@{cluster}"), cluster=cluster)

    results = through_csv([on("x", 100), on("y", 50)], [on("y", 50), on("x", 60)])
    assert {one.after.name: one.regressed for one in results} == {"r@x": True, "r@y": False}
    study = [replace(on(name, 1), history=[on(name, 2)]) for name in "xy"]
    assert [new.name for _, new in find_pairs(study, "r~1", "r", "y")] == ["r@y"]
    assert [new.name for _, new in find_pairs(study, "r@*~1", "r@*", "y")] == ["r@x", "r@y"]


@pytest.mark.parametrize(
    ("edit", "name"),
    [
        (lambda text: text.replace(",", "\t"), "b.csv"),
        (lambda text: text.replace(",", ";").replace(".", ","), "b.csv"),
        (lambda text: "\ufeff" + text.replace("recipe", "Recipe").replace("\n", "\r\n"), "b.CSV"),
    ],
)
def test_a_table_is_read_as_a_spreadsheet_saves_it(through_csv, edit, name):
    (result,) = through_csv([series(row(100.5))], [series(row(80.25))], edit, name)
    assert result.matches[0].throughput[:2] == (100.5, 80.25)


def test_a_glob_compares_every_recipe_with_its_previous_version():
    def recipe(name, now, *past):
        history = [series(row(one), name=f"{name}~1") for one in past]
        return replace(series(row(now), name=name), history=history)

    study = [recipe("r1", 100, 100), recipe("r2|<b>", 80, 100), recipe("r3", 100)]
    results = [compare(*pair, 3) for pair in find_pairs(study, "r*~1", "r*")]
    assert [one.regressed for one in results] == [False, True, False]
    lines = as_markdown(results).splitlines()
    assert lines[0] == "## Regression in 1 of 3 recipes"
    assert lines[4].startswith(r"| r2\|\<b\> | REGRESSED |")
    assert "-20.0% at concurrency 1" in lines[4]
    with pytest.raises(InputError, match="r3 has 0 earlier"):
        find_pairs(study, "r3~1", "r3")
    never_started = [replace(study[2], stale=True)]
    assert compare(*find_pairs(never_started, "r3~1", "r3")[0], 3).regressed


def test_waiting_that_moves_between_ttft_and_tpot_is_no_regression_unless_an_slo_is_lost():
    def run(ttft_ms, tpot_ms, met=True):
        one = row(100, speed=1000 / tpot_ms, ttft_p50_ms=ttft_ms, osl_mean=8)
        return series(replace(one, slos={"chat": met}))

    assert not compare(run(245, 24.5), run(137, 40), 3).regressed  # two runs of one llama-server
    assert not compare(run(137, 40), run(245, 24.5), 3).regressed
    assert compare(run(245, 24.5), run(137, 40, met=False), 3).regressed
    assert compare(run(245, 24.5), run(200, 40), 3).regressed
    assert compare(run(5, 40), run(10, 39.5), 3).regressed


def test_a_recipe_that_never_starts_fails_every_night_with_one_sentence(through_csv):
    dead = series(CRASH, replace(CRASH, concurrency=2))
    dead = replace(dead, state="failed", reasons=["bad flag"])
    for before in GOOD, dead:
        assert through_csv([before], [dead])[0].failures == ["a failed: bad flag."]


def test_a_comment_details_only_the_recipes_that_moved():
    def pair(name, now):
        return compare(series(row(100), name=name), series(row(now), name=name), 3)

    comment = as_markdown([pair(f"r{n}", 100) for n in range(9)] + [pair("slow", 80)])
    assert comment.count("| Workload |") == 1
    assert comment.count("Noise was not measured") == 2
    assert len(comment.splitlines()) < 40
    assert "| Workload |" in as_markdown([pair("alone", 100)])


def test_a_point_that_became_invalid_is_a_regression_and_not_compared():
    result = compare(series(row(100)), series(row(999, status="invalid")), 3)
    assert result.regressed
    assert result.matches == []


def test_losing_accuracy_is_a_regression_however_fast():
    wrong = replace(series(row(200), name="b"), disqualified="it missed the needle")
    result = compare(series(row(100)), wrong, 3)
    assert result.regressed and "b is disqualified: it missed the needle." in result.failures
