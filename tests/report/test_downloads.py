"""Checks that a tuning candidate's download asks for the points that were measured."""

from contextlib import chdir

import pytest
import yaml

from servemake.dispatch.reproduction import reproduction_of
from servemake.formats.imports import Setup
from servemake.metrics.tables import Series
from servemake.report.page.sections.context import PageContext
from servemake.report.page.sections.downloads import downloads_of
from servemake.study.selection import select
from servemake.study.study import open_study
from tests.studies import RECIPE, merged


@pytest.fixture
def plan(tmp_path_factory):
    def variant_and_recipe(text):
        root = tmp_path_factory.mktemp("study")
        (root / "r.yaml").write_text(text)
        with chdir(root):
            study = open_study({"recipes": ["r.yaml"]})
            (variant,) = select(study.settings, study.catalog).variants
            return variant, reproduction_of(study, variant)

    return variant_and_recipe


def recipe(**benchmark):
    return yaml.safe_dump(merged(RECIPE, {"benchmark": benchmark}))


def downloads(asked, *stored):
    series = Series(name="a", setup=Setup(), asked=tuple(asked), reproductions=stored)
    study = PageContext([], [], [], {}, None, rehearsal=False, tunings=["a tuning"])
    return [one.recipe.recipe for one in downloads_of(series, study)]


def test_measured_concurrencies_replace_the_search_for_each_input_length(plan):
    first, stored = plan(recipe(isl=[64, 128], search={"max_concurrency": 128}))
    short, long = first.points
    measured = [(short.at(38), short.at(53)), (long.at(20),)]
    texts = downloads([long.at(20), short.at(53), short.at(38), short.at(38, repeat=1)], stored)
    again = [plan(text)[0] for text in texts]
    assert [one.points for one in again] == measured
    assert {one.deployment.key for one in again} == {first.deployment.key}


def test_a_list_of_concurrencies_is_cut_to_the_measured_ones(plan):
    first, stored = plan(recipe(concurrencies="2x8x32"))
    (text,) = downloads(first.points[1:], stored)
    assert plan(text)[0].points == first.points[1:]


def test_recipes_that_no_tuner_chose_from_stay_as_they_are(plan):
    loads = [
        {"isl": [64, 128], "concurrencies": "2x8"},
        {"isl": 64, "concurrencies": [4], "seed": 1},
        {"isl": 256, "search": True},
        {"concurrencies": [2], "search": {"goal": "length"}},
    ]
    variants, stored = zip(*(plan(recipe(**load)) for load in loads), strict=True)
    asked = [point for variant in variants for point in variant.points]
    assert downloads(asked, *stored) == [one.recipe for one in stored]
    assert downloads([], stored[2]) == [stored[2].recipe]  # its launch failed
