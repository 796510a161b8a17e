"""Checks what changes the key of a deployment or a point, and what stays out of a plan."""

import msgspec
import pytest

from servemake.formats.keys import point_key
from servemake.formats.points import Point


def decode(**keys):
    return {"roles": {"decode": keys}}


@pytest.mark.parametrize(
    "changes",
    [
        {"name": "other"},
        {"model": {"precision": "fp4"}},
        {"slurm": {"account": "a", "partition": "b", "time_limit": "90"}},
        {"sbatch_directives": {"comment": "hello", "qos": "high"}},
        {"health_check": {"max_attempts": 7}},
        {"benchmark": {"concurrencies": [1], "isl": 9}},
        {"environment": {"HF_TOKEN": "a-new-token"}},
        decode(args={"tensor-parallel-size": "4"}),
        decode(args={"tensor-parallel-size": None, "tensor_parallel_size": 4}),
        decode(args={"enforce-eager": False}),
        decode(gpus=4),
        {"engine": {"connector": "nixl", "dp_launch_mode": "per_node"}},
        {"site": {"default_account": "a", "default_time_limit": "5", "model_folders": ["/m"]}},
    ],
)
def test_what_does_not_affect_performance_keeps_the_key(plan_with, changes):
    assert plan_with(**changes).deployment.key == plan_with().deployment.key


@pytest.mark.parametrize(
    "changes",
    [
        decode(args={"max-num-seqs": 8}),
        decode(env={"NCCL_ALGO": "ring"}),
        decode(container="org/other:1"),
        decode(nodes=2, workers=2),
        decode(kv_events=True),
        {"environment": {"MAX_TOKENS": "4"}},
        decode(args={"max-prefill-token": 8192}),
        {"engine": {"connector": "lmcache"}},
        {"frontend": {"args": {"router-mode": "kv"}}},
        {"frontend": {"enable_multiple_frontends": True}},
        {"dynamo": {"source": {"pypi": "1.0.0"}}},
        {"dynamo": {"request_plane": "nats"}},
        {"resources": {"gpu_type": "h200"}},
        {"sbatch_directives": {"cpus-per-task": "4"}},
        {"setup_script": "patch.sh"},
        {"extra_mount": ["/patches:/usr/lib/engine"]},
        {"site": {"cluster": "other"}},
        {"site": {"containers": {"org/image:1": "/images/new.sqsh"}}},
        {"site": {"model_paths": {"org/model": "/models/new"}}},
    ],
)
def test_what_affects_performance_changes_the_key(plan_with, changes):
    assert plan_with(**changes).deployment.key != plan_with().deployment.key


def test_a_wheel_that_the_setup_script_installs_is_in_the_key(plan_with):
    plans = (plan_with(dynamo={"install": False, "source": {"wheel": v}}) for v in ("1.0", "1.2"))
    assert len({plan.deployment.key for plan in plans}) == 2


def test_json_and_numbers_are_compared_by_value(plan_with):
    one = plan_with(**decode(args={"config": '{"a": 1, "b": 2}', "share": 0.9}))
    other = plan_with(**decode(args={"share": "0.90", "config": {"b": 2, "a": 1}}))
    assert one.deployment.key == other.deployment.key


def test_a_deployment_holds_no_path_of_the_site(plan_with):
    site = {
        "model_paths": {"org/model": "/home/ada/m"},
        "containers": {"org/image:1": "/home/ada/i"},
    }
    assert b"ada/" not in msgspec.json.encode(plan_with(site=site).deployment)


@pytest.mark.parametrize(
    "changes",
    [
        {"environment": {"HF_TOKEN": "hunter2hunter2"}},
        {"environment": {"PIP_INDEX_URL": "https://ada:hunter2hunter2@example.org/simple"}},
        decode(args={"api_key": "hunter2hunter2"}),
        decode(extra_args=["--api-key", "hunter2hunter2"]),
        {"frontend": {"env": {"AWS_SECRET_ACCESS_KEY": "hunter2hunter2"}}},
        {"benchmark": {"type": "custom", "command": "WANDB_API_KEY=hunter2hunter2 run"}},
    ],
)
def test_secrets_stay_out_of_plans(plan_with, changes):
    encoded = msgspec.json.encode(plan_with(**changes)).decode()
    assert "hunter2" not in encoded
    assert "SERVEMAKE_SECRET_" in encoded


def test_an_edited_dataset_is_another_point(plan_with, tmp_path):
    changes = {
        "benchmark": {"dataset_name": "custom", "dataset_path": "/data/prompts.jsonl"},
        "extra_mount": [f"{tmp_path}:/data"],
    }
    (tmp_path / "prompts.jsonl").write_text('{"prompt": "a"}')
    before = plan_with(**changes).points[0]
    (tmp_path / "prompts.jsonl").write_text('{"prompt": "bb"}')
    assert before.dataset == str(tmp_path / "prompts.jsonl")
    assert before != plan_with(**changes).points[0]


def test_a_point_keeps_its_key_when_stored_or_spelt_out(plan_with):
    point = plan_with().points[0]
    stored = msgspec.json.decode(msgspec.json.encode(point), type=Point)
    spelt_out = plan_with(benchmark={"burstiness": 1, "arrivals": "poisson"}).points[0]
    assert point_key("d", point) == point_key("d", stored) == point_key("d", spelt_out)
    assert point_key("d", point) != point_key("d", plan_with().points[1])
