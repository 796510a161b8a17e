"""`tune` generates candidates from one recipe, and what cannot run is dropped and counted."""

import pytest
import yaml

from servemake.checks.settings import CheckSettings
from servemake.errors import InputError, Skipped
from servemake.planning.planner import plan
from servemake.recipes.catalogs.filters import MasterFilters
from servemake.recipes.dumping import as_yaml, recipe_keys
from servemake.recipes.recipe import Recipe
from servemake.recipes.schema.site import Site
from servemake.recipes.schema.tune import TuneGoal
from servemake.study.catalog import Catalog
from servemake.study.loading import possible_recipes
from servemake.study.selection import select
from servemake.study.settings import read_settings
from tests.studies import RECIPE, merged


@pytest.fixture
def load(tmp_path):
    def run(text=None, **changes):
        recipe = merged(RECIPE, {"resources": {"gpus_per_node": 4}} | changes)
        (tmp_path / "r.yaml").write_text(text or yaml.safe_dump(recipe))
        found = list(
            possible_recipes(str(tmp_path / "r.yaml"), Site(), MasterFilters(), CheckSettings())
        )
        recipes = {one.variant: one for one in found if isinstance(one, Recipe)}
        return recipes, [one for one in found if isinstance(one, InputError)]

    return run


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm"])
def test_each_candidate_is_what_its_name_says(load, engine):
    bare = {"args": {"tensor-parallel-size": None, "max-num-seqs": None}}
    tune = {"gpus": 16, "worker_gpus": [2, 8], "parallelism": ["tp", "tep", "dep"]}
    recipes, errors = load(engine=engine, tune=tune, roles={"prefill": bare, "decode": bare})
    assert not errors
    assert {"agg-2xtep2", "agg-dep8", "3p1d-tp2-dep8", "1p1d-tp2-tp2"} <= recipes.keys()
    assert "2p2d-tp2-tp2" not in recipes
    for name, recipe in recipes.items():
        deployment = plan(recipe, Site()).deployment
        assert deployment.topology == name
        assert deployment.gpus <= deployment.held_gpus <= 16
        assert deployment.held_gpus - deployment.gpus < 8


def test_listed_flags_replace_the_recipes_own(load):
    tune = {
        "gpus": 2,
        "layouts": ["aggregated"],
        "worker_gpus": [2],
        "flags": {"max_num_seqs": [8, 16]},
    }
    recipes, _ = load(tune=tune)
    settings = [plan(recipe, Site()).deployment.settings for recipe in recipes.values()]
    assert [one["agg max-num-seqs"] for one in settings] == ["8", "16"]


def test_what_does_not_fit_the_gpus_is_dropped(load, shared, tmp_path):
    (config,) = shared.glob("data/models/*Llama-3.1-70B*")
    (tmp_path / "m").mkdir()
    (tmp_path / "m/config.json").write_bytes(
        (config / "config.json" if config.is_dir() else config).read_bytes()
    )
    model = {"path": str(tmp_path / "m"), "container": "vllm/vllm-openai:v1", "precision": "bf16"}
    recipes, (dropped,) = load(model=model, tune={"gpus": 4, "layouts": ["aggregated"]})
    assert list(recipes) == ["agg-2xtp2", "agg-tp4"]
    assert "1 of 3 combinations cannot run" in str(dropped)


def test_the_impossible_combinations_of_a_sweep_are_dropped(load):
    decode = {"workers": "{workers}", "gpus": 2}
    recipes, (dropped,) = load(sweep={"workers": [1, 2, 3]}, roles={"decode": decode})
    assert list(recipes) == ["workers1", "workers2"]
    assert isinstance(dropped, Skipped)
    assert "1 of 3 combinations" in str(dropped)


def test_a_sweep_whose_every_combination_is_impossible_drops_none(load):
    recipes, errors = load(
        sweep={"workers": [3, 4]}, roles={"decode": {"workers": "{workers}", "gpus": 2}}
    )
    assert (len(recipes), errors) == (2, [])


def test_a_sweep_parameter_that_is_used_nowhere_runs_once(load):
    recipes, errors = load(sweep={"idle": [1, 2]})
    assert not errors
    assert [key.key for key in recipes[None].unused_keys] == ["sweep.idle"]


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"tune": {"gpus": 1, "worker_gpus": [2]}}, "no candidate fits"),
        ({"tune": {"gpu": 4}}, "gpus"),
        ({"tune": {"gpus": 4}, "sweep": {"a": [1]}}, "tune=true"),
        ({"tune": {"gpus": 1024, "parallelism": ["tp", "tep", "dep"]}}, "limit of 10,000"),
    ],
)
def test_a_bad_tune_is_named_with_its_line(load, changes, told):
    _, (error,) = load(**changes)
    assert told in str(error)
    assert error.line


def test_a_candidate_written_as_a_recipe_is_the_same_deployment(load):
    recipes, _ = load(tune={"gpus": 8}, environment={"HF_TOKEN": "a secret of mine", "A": "1"})
    for candidate in recipes.values():
        text = as_yaml(recipe_keys(candidate))
        assert "secret" not in text
        (again,) = load(text)[0].values()
        assert plan(again, Site()).deployment.key == plan(candidate, Site()).deployment.key


@pytest.mark.parametrize(
    ("in_file", "typed", "changed"),
    [
        (False, True, {}),
        (False, {"goal": "frontier", "slo": "other"}, {"goal": "frontier", "slo": "other"}),
        (False, {"goal": "throughput"}, {"goal": "throughput"}),
        ({"goal": "throughput"}, True, {"goal": "throughput"}),
        ({"slo": "a", "tolerance": 0.2}, {"slo": "b"}, {"slo": "b", "tolerance": 0.2}),
    ],
)
def test_the_keys_of_the_configs_tune_win_over_the_recipes(tmp_path, in_file, typed, changed):
    own = {"goal": "cost", "slo": "chat", "tolerance": 0.1}
    recipe, config = tmp_path / "r.yaml", tmp_path / "config.yaml"
    recipe.write_text(yaml.safe_dump(merged(RECIPE, {"tune": own | {"gpus": 2}})))
    config.write_text(yaml.safe_dump({"recipes": [str(recipe)], "tune": in_file}))
    catalog = Catalog(tmp_path / "work", Site(), rehearse=False)
    selection = select(read_settings({"tune": typed}, config), catalog)
    assert {variant.tuning for variant in selection.variants} == {TuneGoal(**own | changed)}
