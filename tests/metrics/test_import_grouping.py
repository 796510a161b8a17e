"""Checks which imported runs form one series, and which stay apart."""

import pytest

from servemake.formats.imports import Setup
from servemake.metrics.importers.grouping import labelled
from tests.metrics.result_files import RUN, made_up, parsed, series_of


def imported(*contents, name=None):
    return series_of(*(labelled(parsed(content), name, Setup()) for content in contents))


def sweep(**setting):
    """Returns a file for each of three runs, and the summary file that lists them again."""
    dated = RUN | setting | {"date": "20260102-030405"}
    runs = [dated | {"run_number": n, "duration": 5 + n} for n in range(3)]
    return *runs, runs


@pytest.mark.parametrize("name", [None, "mine"])
def test_the_summary_of_a_sweep_adds_no_repeats(name):
    found = imported(*sweep(block_size=16), *sweep(block_size=64), name=name)
    assert [[row.repeat for row in series.rows] for series in found] == [[0, 1, 2]] * 2
    assert all(sum(f"block_size={n}" in one.name for one in found) == 1 for n in (16, 64))


@pytest.mark.parametrize("key", ["label", "tag", "variant"])
def test_labelled_runs_of_one_file_stay_apart(key):
    loads = {"slow": [2], "fast": [2, 4]}
    runs = [
        RUN | {key: label, "max_concurrency": level, "conc": str(level)}
        for label, levels in loads.items()
        for level in levels
    ]
    found = imported(runs)
    assert len(found) == 2
    for series in found:
        (label,) = (label for label in loads if label in series.name)
        assert [row.concurrency for row in series.rows] == loads[label]


def test_only_a_given_name_makes_repeats():
    runs = [made_up(output_throughput=rate) for rate in (100, 200)]
    assert len(series_of(*runs)) == 2
    (series,) = series_of(*(labelled(run, "mine", Setup(gpus=2)) for run in runs))
    assert {row.repeat for row in series.rows} == {0, 1}


def test_other_lengths_are_another_workload():
    tokens = {2: 1000, 4: 1020, 8: 2000}
    runs = (made_up(max_concurrency=load, total_input_tokens=n) for load, n in tokens.items())
    two, four, eight = (row.workload for row in series_of(*runs)[0].rows)
    assert two == four != eight


def test_scores_gate_the_imported_points_of_their_name():
    scores = {"versions": {}, "results": {"gsm8k": {"exact_match,strict-match": "0.5"}}}
    scores = labelled(parsed(scores), "mine", Setup())
    (mine,) = series_of(labelled(made_up(), "mine", Setup()), scores)
    assert mine.disqualified == "gsm8k exact_match,strict-match is 0.500, below 0.9"
    assert not any(one.disqualified for one in series_of(made_up(), scores))
