"""`tune` generates candidates from one recipe, and what cannot run is dropped and counted."""

import pytest
import yaml

from servemake.checks.checker import check_before_submission
from servemake.checks.settings import CheckSettings
from servemake.cluster.launchers.choice import launcher_named
from servemake.dispatch.rounds import Rounds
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
from servemake.study.study import open_study
from servemake.workflow.console import contest_lines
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


def rules_broken(recipes):
    findings = check_before_submission(list(recipes), Site(), CheckSettings())
    return {finding.rule for found in findings.values() for finding in found}


@pytest.mark.parametrize(
    ("name", "tune", "wanted"),
    [
        ("srt-slurm/h200/8k1k/bs16-1p3d", {"worker_gpus": [4]}, "3p1d-tp4-tp4"),
        (  # its decode workers take 16 tokens in a step
            "inferencex/trtllm/glm5/disagg/trtllm_dynamo/gb200_nvfp4/ISL1K_OSL1K/MTP/"
            "ctx1dep4_gen4tep8_batch4_eplb0_mtp3",
            {"worker_gpus": [8]},
            "agg-tp8",
        ),
        (  # it spreads its workers
            "inferencex/vllm/minimax-m3/b200-fp4/8k1k/3p2d-dep2-tp4-c512-8k1k",
            {"worker_gpus": [2]},
            "1p1d-tp2-tp2",
        ),
    ],
)
def test_the_candidates_of_a_public_recipe_can_all_run(load, shared, name, tune, wanted):
    text = (shared / f"corpus/{name}.yaml").read_text()
    tune = {"tune": tune | {"gpus": 16, "parallelism": ["tp"]}}
    recipes, errors = load(f"{text}\n{yaml.safe_dump(tune)}")
    assert not errors
    assert all(plan(recipe, Site()).deployment.held_gpus <= 16 for recipe in recipes.values())
    assert not rules_broken(recipes.values()) & {"name-topology", "decode-capacity"}
    keys = recipe_keys(recipes[wanted])
    assert "name-topology" not in rules_broken(load(as_yaml(keys))[0].values())
    keys["name"] += "_7p5d-tp2-tp2"
    assert "name-topology" in rules_broken(load(as_yaml(keys))[0].values())


@pytest.mark.parametrize(
    ("engine", "frontend", "wanted"),
    [
        ("vllm", "vllm", ["agg-tp2"]),
        ("sglang", "none", ["agg-tp2"]),
        ("trtllm", "trtllm_serve", ["agg-tp2", "1p1d-tp2-tp2"]),
    ],
)
def test_only_layouts_that_the_frontend_serves_are_generated(load, engine, frontend, wanted):
    recipe = merged(RECIPE, {"engine": engine, "tune": {"gpus": 4, "worker_gpus": [2]}})
    recipe |= {"frontend": {"type": frontend}, "roles": {"agg": {"workers": 1, "gpus": 1}}}
    recipes, errors = load(yaml.safe_dump(recipe | {"resources": {"gpus_per_node": 4}}))
    assert (list(recipes), errors) == (wanted, [])
    for recipe in list(recipes.values())[1:]:
        assert all("cache_transceiver_config" in role.args for role in recipe.roles.values())


def test_flags_of_the_recipes_own_layout_are_left_out_wherever_they_are_written(load):
    decode = {
        "args": {"data-parallel-rpc-port": 13345, "decode-context-parallel-size": 4},
        "extra_args": ["-tp", "4", "--seed", "7", "--numa-bind-nodes", "0", "1", "--port=9000"],
    }
    tune = {"gpus": 4, "worker_gpus": [2, 4], "layouts": ["aggregated"]}
    recipes, errors = load(tune=tune, roles={"decode": decode})
    assert not errors
    small, large = (recipe.roles["agg"] for recipe in recipes.values())
    assert small.extra_args == ["--seed", "7"]
    assert not small.args.keys() & decode["args"].keys()
    assert large.args["decode-context-parallel-size"] == 4


@pytest.mark.parametrize(
    ("benchmark", "remedy"),
    [({"req_rate": "300"}, "Remove `req_rate`"), ({"type": "gsm8k"}, "Use `type: sa-bench`")],
)
def test_a_load_that_cannot_be_tuned_is_refused_once_with_the_remedy(load, benchmark, remedy):
    recipes, (error,) = load(tune={"gpus": 4}, benchmark=benchmark)
    assert not recipes
    assert remedy in error.cause
    assert "search" not in error.cause
    assert error.line


@pytest.mark.parametrize("rate", ["inf", float("inf")])
def test_an_infinite_rate_is_no_rate(load, rate):
    recipes, errors = load(tune={"gpus": 2}, benchmark={"req_rate": rate})
    assert not errors
    assert plan(recipes["agg-tp2"], Site()).points


def test_a_tuning_says_that_fit_is_unchecked_until_the_model_is_there(
    tmp_path, monkeypatch, shared
):
    def told():
        study = open_study({"recipes": ["r.yaml"]})
        selection = select(study.settings, study.catalog)
        rounds = Rounds(study, selection, launcher_named("local", study.site), None)
        lines = contest_lines(rounds.plan_next(study.snapshot(), []), study, lists_candidates=True)
        study.save_caches()
        return "\n".join(lines)

    monkeypatch.chdir(tmp_path)
    model = {"path": str(tmp_path / "m"), "container": "vllm/vllm-openai:v1", "precision": "bf16"}
    tune = {"gpus": 2, "layouts": ["aggregated"], "goal": "frontier"}
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(merged(RECIPE, {"model": model, "tune": tune})))
    (tmp_path / "results").mkdir()
    text = told()
    assert text.count("Fit was not checked") == 1
    assert "`model_paths`" in text
    assert "agg-2xtp1" in text
    (config,) = shared.glob("data/models/*Llama-3.1-70B*")
    (tmp_path / "m").mkdir()
    (tmp_path / "m/config.json").write_bytes(config.read_bytes())
    text = told()
    assert "Fit was not checked" not in text
    assert "agg-2xtp1" not in text
    assert "agg-tp2" in text
