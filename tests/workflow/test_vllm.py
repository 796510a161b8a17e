"""vLLM itself, on CPUs: prefill, a KV transfer by NIXL, and decode, behind vllm-router."""

import pytest

from tests.programs import MODEL, put_on_path

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ARGS = {
    "tensor-parallel-size": 1,
    "max-model-len": 512,
    "max-num-seqs": 8,
    "dtype": "float32",
    "enforce-eager": True,
}
NIXL = '{"kv_connector": "NixlConnector", "kv_role": "kv_both", "kv_buffer_device": "cpu"}'


def write_recipe(study, decode_args, **changes):
    def role(args):
        return {"gpus": 1, "args": ARGS | {"kv-transfer-config": NIXL} | args}

    study.recipe(
        model={"path": str(MODEL), "container": "none"},
        resources={"gpu_type": "cpu", "gpus_per_node": 1},
        engine={"type": "vllm", "set_visible_devices": True},
        frontend={"type": "vllm-router"},
        roles={"prefill": role({}), "decode": role(decode_args)},
        environment={
            "VLLM_CPU_KVCACHE_SPACE": "1",
            "VLLM_CPU_OMP_THREADS_BIND": "nobind",
            "OMP_NUM_THREADS": "1",
            "UCX_TLS": "tcp",
        },
        benchmark={"isl": 200, "osl": 4, "concurrencies": [4], "num_prompts_mult": 2},
        **changes,
    )


@pytest.fixture
def study(slurm_study, need):
    put_on_path(slurm_study, need, "vllm-cpu", "vllm-router")
    return slurm_study


def test_decode_receives_its_prompts_from_prefill(study):
    write_recipe(study, {})
    study.run()
    assert [(point["valid"], point["failed"]) for point in study.points()] == [("true", "0")]
    assert not study.processes()


def test_a_decode_worker_that_computes_its_prompts_itself_is_found_out(study):
    silenced = {"rule": "connector-mismatch", "paths": ["recipes/mine"], "reason": "on purpose"}
    study.configure(checks={"silence": [silenced]})
    write_recipe(
        study, {"kv-transfer-config": '{"kv_connector": "ExampleConnector", "kv_role": "kv_both"}'}
    )
    study.run(status=None)
    assert ["no KV was transferred" in point["reason"] for point in study.points()] == [True]


def test_an_unknown_flag_is_found_ahead_of_the_queue(study):
    write_recipe(study, {"no-such-flag": 1})
    study.site(preparation_partition="batch")
    output = study.run(status=1)
    assert "refuses a flag of decode: error: unrecognized arguments: --no-such-flag" in output
    assert "the flags are accepted" in study.logs("prepare-flags-frontend")
    assert not study.logs("decode-*")
