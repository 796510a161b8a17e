"""Checks a master config that fixes how many speculated tokens are accepted."""

import json

import pytest

from servemake.errors import InputError
from servemake.planning.planner import plan
from servemake.recipes.loading import load_recipes
from servemake.recipes.schema.site import Site
from tests.checkouts import MASTER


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
    (found,) = load_recipes(str(tmp_path / "master.yaml"), Site())
    if expected is None:
        assert isinstance(found, InputError)
        assert "speculative-config" in found.cause
    else:
        planned = plan(found, Site())
        assert expected in repr([p for p in planned.processes if p.kind == "worker"])
        assert planned.deployment.faked_work
