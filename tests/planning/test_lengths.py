"""Checks the points of recipes that list input lengths, or search for the longest."""

import pytest

from servemake.errors import InputError

LONGEST = {"isl": None, "search": {"goal": "length"}}


@pytest.mark.parametrize("written", [[128, 512], ["512", 128, 128]])
def test_each_length_has_the_points_that_it_has_alone(plan_with, written):
    both, *alone = (plan_with(benchmark={"isl": isl}) for isl in (written, 128, [512]))
    assert both.points == alone[0].points + alone[1].points
    assert both.deployment == alone[0].deployment


def test_a_search_for_the_concurrency_runs_at_each_length(plan_with):
    searches = plan_with(benchmark={"isl": [128, 512], "search": True, "repeats": 2}).points
    assert [(one.at(4).isl, one.at(4).concurrency) for one in searches] == [(128, 4), (512, 4)]


def test_a_search_for_the_length_has_the_points_of_a_listed_length_and_stays_in_the_context(
    plan_with,
):
    searches = plan_with(benchmark=LONGEST, roles={"decode": {"args": {"max-model-len": 4096}}})
    assert [one.at(512) for one in searches.points] == list(
        plan_with(benchmark={"isl": 512}).points
    )
    assert {one.highest for one in searches.points} == {4096 - 16 - 16}


@pytest.mark.parametrize(
    ("benchmark", "cause"),
    [
        ({"isl": []}, "isl"),
        ({"isl": [128, 0]}, "isl"),
        ({"isl": [128, 512], "type": "router"}, "takes one `isl`"),
        (LONGEST | {"concurrencies": None}, "needs `benchmark.concurrencies`"),
        (LONGEST | {"prefix_tokens": 500}, "min_isl"),
        ({"search": {"goal": "length", "max_concurrency": 8}}, "min_isl and max_isl only"),
        ({"search": {"max_isl": 4096}}, "need the goal `length`"),
    ],
)
def test_what_cannot_be_measured_is_refused(plan_with, benchmark, cause):
    with pytest.raises(InputError, match=cause):
        plan_with(benchmark=benchmark)
