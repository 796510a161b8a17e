"""Checks master configs whose items complete a partial recipe, called a fragment."""

import pytest
import yaml

from servemake.checks.settings import CheckSettings
from servemake.checks.survey import Survey
from servemake.errors import Skipped
from servemake.planning.planner import plan
from servemake.recipes.loading import load_recipes
from servemake.recipes.schema.site import Site

ENTRY = {
    "image": "lmsysorg/sglang:v1",
    "model": "org/Tiny",
    "model-prefix": "tiny",
    "runner": "cluster:h200-a",
    "precision": "fp8",
    "framework": "sglang",
    "srt-recipe-dir": "tiny",
}
BASE = {"engine": "sglang", "resources": {"gpu_type": "h200", "gpus_per_node": 8}}
POOL = {"num-worker": 2, "gpus-per-worker": 4, "tp": 4}
ROLE = {"nodes": 1, "args": {"tensor-parallel-size": 4}}
FABRIC = {"NCCL_IB_HCA": "@fabric.nccl-ib-hca", "MORI_RDMA_TC": "@fabric.mori-rdma-tc"}


@pytest.fixture
def master(tmp_path):
    def write(nodes, item, fragment, scenario="fixed-seq-len"):
        lengths = {"isl": 1024, "osl": 128} if scenario == "fixed-seq-len" else {}
        scenarios = {scenario: [lengths | {"search-space": [item]}]}
        files = {
            f"benchmarks/{nodes}_node/srt-slurm-recipes/tiny/r.yaml": {"schema": 2} | fragment,
            "configs/master.yaml": {
                "tiny": ENTRY | {"multinode": nodes == "multi", "scenarios": scenarios}
            },
        }
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(yaml.safe_dump(content))
        return str(tmp_path / "configs/master.yaml")

    return write


def findings(path):
    return {found.rule for found in Survey(Site(), CheckSettings()).run([path]).checker.findings()}


def test_an_item_completes_its_fragment(master):
    item = {"conc-list": [4, 8], "srt-recipe": "r.yaml:override_a", "prefill": POOL, "decode": POOL}
    roles = {"prefill": ROLE | {"env": FABRIC}, "decode": ROLE}
    path = master("multi", item, {"base": BASE, "override_a": {"roles": roles}})
    [recipe] = load_recipes(path, Site())
    planned = plan(recipe, Site())
    assert (planned.deployment.topology, planned.model_path) == ("2p2d-tp4-tp4", "org/Tiny")
    assert [(p.isl, p.concurrency) for p in planned.points] == [(1024, 4), (1024, 8)]
    assert recipe.roles["prefill"].env == {"NCCL_IB_HCA": "{rdma_devices}"}
    assert [unused.key for unused in recipe.unused_keys] == ["MORI_RDMA_TC"]
    assert list(load_recipes(recipe.selector, Site())) == [recipe]
    assert findings(path) == {"no-effect"}


def test_an_aggregated_item_has_one_pool(master):
    item = {"conc-list": [4], "srt-recipe": "r.yaml", "worker": POOL, "num-nodes": 1}
    path = master("multi", item, BASE | {"roles": {"agg": ROLE}})
    [recipe] = load_recipes(path, Site())
    assert plan(recipe, Site()).deployment.topology == "agg-2xtp4"
    assert not findings(path)


def test_on_one_node_each_concurrency_gets_the_variant_that_fits(master):
    def tuned(size):
        args = {"tensor-parallel-size": size, "cuda-graph-max-bs": [4, 8]}
        return {
            "roles": {"agg": {"nodes": 1, "gpus": size, "args": args}},
            "benchmark": {"env": {"CONC": ["4", "8"]}},
        }

    fragment = {"base": BASE, "zip_override_small": tuned(4), "zip_override_large": tuned(8)}
    item = {"tp": 8, "conc-list": [4, 8], "srt-recipe": "r.yaml"}
    recipes = list(load_recipes(master("single", item, fragment), Site()))
    assert [
        (r.concurrencies, r.roles["agg"].gpus, r.roles["agg"].args["cuda-graph-max-bs"])
        for r in recipes
    ] == [((4,), 8, 4), ((8,), 8, 8)]
    assert list(load_recipes(recipes[1].selector, Site())) == recipes[1:]
    [error] = load_recipes(master("single", item | {"conc-list": [16]}, fragment), Site())
    assert "0 variants of r.yaml fit" in str(error)


def test_a_trace_replay_without_its_command_is_skipped(master):
    item = {"conc-list": [4], "srt-recipe": "r.yaml", "worker": POOL}
    path = master("multi", item, BASE | {"roles": {"agg": ROLE}}, "agentic-coding")
    assert isinstance(next(iter(load_recipes(path, Site()))), Skipped)


def test_a_site_may_name_the_home_of_a_user_who_does_not_exist(master):
    item = {"conc-list": [4], "srt-recipe": "r.yaml", "worker": POOL}
    path = master("multi", item, BASE | {"roles": {"agg": ROLE}})
    [recipe] = load_recipes(path, Site(srtctl_root="~nobody-here/srt-slurm"))
    assert recipe.concurrencies == (4,)
