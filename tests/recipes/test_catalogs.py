"""Checks the recipes that are built from a master config and its models file."""

import pytest

from servemake.errors import InputError
from servemake.planning.planner import plan
from servemake.recipes.catalogs.filters import MasterFilters
from servemake.recipes.catalogs.shell_text import calculate, read_flags
from servemake.recipes.loading import load_recipes
from servemake.recipes.schema.site import Site
from servemake.recipes.yaml.blocks import located

MASTER = """\
tiny-fp8-mi300x-vllm-disagg:
  image: vllm/vllm-openai-rocm:v1
  model: org/Tiny
  model-prefix: tiny
  runner: mi300x-disagg
  precision: fp8
  framework: vllm-disagg
  multinode: true
  scenarios:
    fixed-seq-len:
    - isl: 8192
      osl: 1024
      search-space:
      - conc-start: 4
        conc-end: 48
        prefill: {num-worker: 2, tp: 4, additional-settings: [PREFILL_NODES=2]}
        decode: {num-worker: 1, tp: 8, ep: 8}
"""
MODELS = """\
Tiny:
  prefill_flags: --tensor-parallel-size 8 --enforce-eager
  env: A=both B=both
  prefill_env: B=prefill
"""


@pytest.fixture
def load(tmp_path):
    (tmp_path / "master.yaml").write_text(MASTER)
    (tmp_path / "models_vllm.yaml").write_text(MODELS)
    path = str(tmp_path / "master.yaml")
    return lambda **filters: list(load_recipes(path, Site(), MasterFilters(**filters)))


def test_an_amd_entry_is_built_from_its_models_file(load):
    [recipe] = load()
    prefill, decode = recipe.roles.values()
    deployment = plan(recipe, Site()).deployment
    assert (deployment.topology, deployment.nodes) == ("2p1d-tp4-tep8", 3)
    assert (prefill.env["A"], prefill.env["B"], decode.env["B"]) == ("both", "prefill", "both")
    assert "enforce-eager" in prefill.args.keys() - decode.args.keys()
    assert [path.name for path in recipe.source_files] == ["master.yaml", "models_vllm.yaml"]
    assert list(load_recipes(recipe.selector, Site())) == [recipe]


@pytest.mark.parametrize(
    ("filters", "concurrencies"),
    [
        ({}, (4, 8, 16, 32, 48)),
        ({"min_conc": 8, "max_conc": 20, "seq_lens": ("8k1k",)}, (8, 16)),
        ({"max_conc": 2, "model_prefix": ("tiny-fp8",)}, (2,)),
        ({"smoke": True, "precision": ("fp4", "fp8")}, (4,)),
        (
            {
                "smoke": True,
                "precision": ("FP8",),
                "model_prefix": ("Tiny",),
                "seq_lens": ("8K1K",),
            },
            (4,),
        ),
    ],
)
def test_filters_choose_concurrencies(load, filters, concurrencies):
    assert [recipe.concurrencies for recipe in load(**filters)] == [concurrencies]


@pytest.mark.parametrize(
    "filters", [{"min_conc": 64}, {"runner": ("b200",)}, {"seq_lens": ("1k1k",)}]
)
def test_filters_that_leave_nothing_are_an_error(load, filters):
    [error] = load(**filters)
    assert "no entry" in error.cause


def test_a_smoke_run_measures_the_same_deployment(shared):
    path = f"{shared}/cases/master/amd-master.yaml:dsr1-fp4-mi355x-sglang-disagg"
    full, smoke = (
        [plan(recipe, Site()).deployment.key for recipe in load_recipes(path, Site(), filters)]
        for filters in (MasterFilters(), MasterFilters(smoke=True))
    )
    assert full == smoke != []


def test_2p2d_in_a_mad_catalog_is_one_worker_of_two_nodes_for_each_role(shared):
    path = f"{shared}/cases/mad240/models.yaml:DeepSeek-V4-Flash-FP8"
    plans = [plan(recipe, Site()).deployment for recipe in load_recipes(path, Site())]
    assert [(d.topology, d.nodes) for d in plans] == [
        ("1p1d-dep8-dep8", 2),
        ("1p1d-dep16-dep16", 4),
    ]


def test_shell_text_is_read_without_a_shell():
    def flags(text):
        return read_flags(located({"flags": text}, None), ("flags",))

    assert flags("--a 1 --b $(seq 1 3) --a=-2 --c") == {"a": "-2", "b": ["1", "2", "3"], "c": True}
    assert flags("--a\N{NO-BREAK SPACE}1") == {"a": "1"}
    assert calculate("A * (2 + 1)", {"A": 4}, None) == 12
    with pytest.raises(InputError):
        flags("--a $(hostname)")
    with pytest.raises(InputError):
        calculate("9 ** 9 ** 9", {}, None)
