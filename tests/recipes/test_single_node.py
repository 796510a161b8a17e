import json

import pytest

from servemake.errors import InputError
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


def test_without_the_checkout_an_entry_is_not_its_own_correction(tmp_path):
    (tmp_path / "master.yaml").write_text(MASTER)
    skipped, error = load(f"{tmp_path}/master.yaml:toy-fp8-h100-vllm")
    assert "workspace_folder" in skipped.cause
    assert "Did you mean" not in error.cause


@pytest.mark.parametrize(
    ("engine", "args", "expected"),
    [
        ("vllm", {"speculative-config": '{"method": "mtp"}'}, '"synthetic_acceptance_length":2.5'),
        ("sglang", {}, "'SGLANG_SIMULATE_ACC_LEN': '2.5'"),
        ("vllm", {}, None),
    ],
)
def test_synthetic_acceptance_takes_effect_or_is_refused(tmp_path, engine, args, expected):
    recipe = {
        **{"schema": 2, "name": "r", "engine": engine},
        "model": {"path": "m", "container": "a/b:1", "precision": "fp8"},
        "resources": {"gpu_type": "h100", "gpus_per_node": 1},
        "roles": {"agg": {"nodes": 1, "workers": 1, "args": args}},
        "benchmark": {"type": "sa-bench", "isl": 40, "osl": 10},
    }
    (tmp_path / "r.yaml").write_text(json.dumps(recipe))
    settings = "CONFIG_FILE=r.yaml, SYNTHETIC_ACCEPTANCE=true, SYNTHETIC_ACCEPTANCE_LENGTH=2.5"
    prefill = f"prefill: {{num-worker: 1, tp: 1, additional-settings: [{settings}]}}"
    master = MASTER.replace("tp: 2, ep: 2", prefill).replace("multinode: false", "multinode: true")
    (tmp_path / "master.yaml").write_text(master.replace("framework: vllm", f"framework: {engine}"))
    (found,) = load(tmp_path / "master.yaml")
    if expected is None:
        assert isinstance(found, InputError)
        assert "speculative-config" in found.cause
    else:
        planned = plan(found, Site())
        assert expected in repr([p for p in planned.processes if p.kind == "worker"])
        assert planned.deployment.faked_work
