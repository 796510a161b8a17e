"""Checks the master config entries that run a script of an InferenceX checkout."""

import json

from servemake.planning.planner import plan
from servemake.recipes.loading import load_recipes
from servemake.recipes.schema.site import Site
from tests.checkouts import MASTER, SCRIPT, write_checkout


def load(path):
    return list(load_recipes(str(path), Site()))


def test_an_item_is_one_run_of_its_script_for_each_concurrency(tmp_path):
    (recipe,) = load(write_checkout(tmp_path))
    planned = plan(recipe, Site())
    deployment = planned.deployment
    assert (deployment.topology, deployment.engine, deployment.gpus) == ("agg-tep2", "vllm", 2)
    assert [planned.client_of(point, "c").env["CONC"] for point in planned.points] == ["2", "4"]
    assert planned.client.image == "example/engine:v1"
    assert not deployment.faked_work
    assert str(tmp_path) not in repr((deployment, planned.points))


def test_a_script_that_fixes_the_acceptance_fakes_work(tmp_path):
    master = write_checkout(tmp_path)
    (tmp_path / SCRIPT).write_text("# load-format dummy\nexport SGLANG_SIMULATE_ACC_LEN=3\n")
    assert plan(load(master)[0], Site()).deployment.faked_work == ("SGLANG_SIMULATE_ACC_LEN",)


def test_offloading_gets_its_share_of_the_nodes_memory(tmp_path):
    master = write_checkout(tmp_path)
    (tmp_path / "benchmarks/single_node/agentic").mkdir()
    (tmp_path / "benchmarks/single_node/agentic/toy_fp8_h100_vllm.sh").touch()
    hardware = {"cluster:h100-lab": {"available-cpu-dram-mib": 1_000_000, "gpus-per-node": 4}}
    (tmp_path / "configs/runners.yaml").write_text(json.dumps({"hardware": hardware}))
    item = "{tp: 2, conc-list: [1], kv-offloading: dram, kv-offload-backend: {name: own}}"
    replay = f"agentic-coding: [{{dram-utilization: 0.5, search-space: [{item}]}}]"
    master.write_text(MASTER.partition("fixed-seq-len")[0] + replay)
    env = plan(load(master)[0], Site()).client.env
    assert (env["TOTAL_CPU_DRAM_GB"], env["KV_OFFLOAD_BACKEND"]) == ("262", "own")


def test_without_the_checkout_an_entry_is_skipped_and_not_called_misspelt(tmp_path):
    (tmp_path / "master.yaml").write_text(MASTER)
    skipped, error = load(f"{tmp_path}/master.yaml:toy-fp8-h100-vllm")
    assert "workspace_folder" in skipped.cause
    assert "Did you mean" not in error.cause
