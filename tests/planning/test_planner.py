"""Checks the processes, allocation and points of a plan, and the recipes that are refused."""

import json

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from servemake.errors import InputError
from servemake.planning import symbols
from servemake.planning.placement.allocation import parse_minutes

AGGREGATED = {"prefill": None, "decode": None, "agg": {"nodes": 1, "workers": 1}}


def processes_of(plan, role):
    return [process for process in plan.processes if process.role == role]


def flag_value(process, flag):
    return process.argv[process.argv.index(flag) + 1]


def profiled(**decode):
    return {"profiling": {"type": "nsys", "prefill": {"stop_step": 4}, "decode": decode}}


def test_too_few_nodes_names_the_role_and_the_fix(plan_with):
    with pytest.raises(InputError, match=r"prefill needs 12 GPUs.*roles.prefill.nodes` to 3") as e:
        plan_with(roles={"prefill": {"workers": 3, "gpus": 4}})
    assert e.value.line


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    sizes=st.tuples(*[st.sampled_from([1, 2, 3, 4, 8])] * 2),
    workers=st.tuples(*[st.integers(1, 4)] * 2),
    nodes=st.tuples(st.integers(1, 6), st.sampled_from([1, 3, 8, "colocate"])),
)
def test_no_gpu_is_given_twice(plan_with, sizes, workers, nodes):
    roles = {
        name: {"nodes": nodes[at], "workers": workers[at], "gpus": sizes[at], "args": None}
        for at, name in enumerate(("prefill", "decode"))
    }
    try:
        deployment = plan_with(roles=roles).deployment
    except InputError as error:
        assert "too few nodes" in error.cause
        return
    held = [(slot.node_index, gpu) for slot in deployment.slots for gpu in slot.gpus]
    assert len(set(held)) == len(held) == deployment.gpus
    assert max(held)[0] < deployment.nodes


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"engine": {"type": "vlm"}}, "Did you mean `vllm`"),
        ({"engine": {"connector": "nixel"}}, "Did you mean `nixl`"),
        ({"engine": {"connector": "moriio"}}, "vllm-router"),
        ({"frontend": {"type": "sglang-router"}}, "cannot serve vllm"),
        ({"frontend": {"type": "vllm"}}, "exactly one agg worker"),
        ({"benchmark": {"type": "sa-bnech"}}, "Did you mean `sa-bench`"),
        ({"benchmark": {"isl": None}}, "needs `benchmark.isl`"),
        ({"benchmark": {"concurrencies": "4x-8"}}, "whole numbers"),
        ({"slurm": {"time_limit": "8h"}}, "Slurm's notation"),
        (
            {"roles": {"decode": {"args": {"data-parallel-size": 2}, "nodes": 4}}},
            "2 data-parallel replicas of 4",
        ),
        ({"roles": {"decode": {"args": {"tensor-parallel-size": "four"}}}}, "whole number"),
        ({"roles": {"decode": {"workers": 2}}}, "too few nodes.*needs 4 GPUs, but it has 2"),
        ({"environment": {"A B": "1"}}, "environment variable"),
        ({"environment": {"A": "⟦HOME⟧"}}, "cannot hold"),
        ({"host_setup": {"commands": ["nvidia-smi -lgc 1000"]}}, "not supported"),
        ({"services": [{"name": "tool"}]}, "needs a `command`"),
        (profiled(start_step=9, stop_step=3), "lies before"),
        (profiled(worker_index=1), "no decode worker 1"),
        ({"services": [{"name": "etcd", "placement": {"node": "agg"}}]}, "has no nodes"),
        ({"roles": {"decode": {"gpu_indices": [[]]}}}, "gpu_indices"),
        ({"roles": {"decode": {"args": {"prefill-context-parallel-size": 2}}}}, "needs 8 GPUs"),
        ({"roles": {"decode": {"args": {"--pipeline_parallel_size": 2}}}}, "needs 8 GPUs"),
        ({"engine": {"type": "trtllm"}, "roles": {"decode": {"args": {"port": "x"}}}}, "`port`"),
    ],
)
def test_refusals_have_a_line_and_a_cause(plan_with, changes, message):
    with pytest.raises(InputError, match=message) as error:
        plan_with(**changes)
    assert error.value.line


def test_moriio_workers_register_with_the_router(plan_with):
    plan = plan_with(
        engine={"connector": "moriio", "set_visible_devices": True},
        frontend={"type": "vllm-router", "enable_multiple_frontends": True},
        resources={"gpu_type": "MI355X", "gpus_per_node": 8},
        roles={"prefill": {"gpus": 4}, "decode": {"gpus": 4, "nodes": "colocate"}},
    )
    [router], [decode] = processes_of(plan, "frontend"), processes_of(plan, "decode")
    config = json.loads(flag_value(decode, "--kv-transfer-config"))
    assert "--decode" not in router.argv
    assert config["kv_role"] == "kv_consumer"
    assert config["kv_connector_extra_config"] == {
        "proxy_ip": symbols.address(0),
        "proxy_ping_port": "36367",
        "http_port": flag_value(decode, "--port"),
        "host_ip": symbols.address(0),
        "handshake_port": "26004",
        "notify_port": "27004",
        "read_mode": True,
    }
    assert decode.env["ROCR_VISIBLE_DEVICES"] == "4,5,6,7"
    assert not decode.env.keys() & {"CUDA_VISIBLE_DEVICES", "VLLM_PORT"}


def test_vllm_router_gets_every_node_of_a_data_parallel_worker(plan_with):
    wide = {"nodes": 2, "args": {"tensor-parallel-size": 1, "data-parallel-size": 8}}
    plan = plan_with(frontend={"type": "vllm-router"}, roles={"decode": wide})
    assert processes_of(plan, "frontend")[0].argv.count("--decode") == plan.readiness.decode == 2


def test_workers_wait_for_etcd_and_nats_on_their_dedicated_node(plan_with):
    plan = plan_with(services=[{"name": "etcd", "placement": {"node": "dedicated"}}])
    [prefill] = processes_of(plan, "prefill")
    assert (plan.deployment.nodes, prefill.node_index) == (3, 1)
    assert {(gate.node_index, gate.port) for gate in prefill.waits_for} == {(0, 2379), (0, 4222)}


def test_a_disabled_service_is_neither_started_nor_named(plan_with):
    plan = plan_with(services=[{"name": "nats", "enabled": False}])
    assert not processes_of(plan, "nats")
    assert "NATS_SERVER" not in processes_of(plan, "decode")[0].env


def test_trtllm_is_one_step_with_its_yaml_unchanged(plan_with):
    args = {"tensor-parallel-size": None, "cuda_graph_config": {"sizes": {1: 2}}, "stream": False}
    plan = plan_with(engine={"type": "trtllm"}, roles={"decode": {"nodes": 2, "args": args}})
    [prefill], [decode] = processes_of(plan, "prefill"), processes_of(plan, "decode")
    assert decode.mpi_nodes == (1, 2)
    assert yaml.safe_load(plan.files["trtllm_config_decode.yaml"]) == {
        "cuda_graph_config": {"sizes": {1: 2}},
        "stream": False,
    }
    assert prefill.env["TRTLLM_EPLB_SHM_NAME"] != decode.env["TRTLLM_EPLB_SHM_NAME"]


def test_any_server_can_be_started_by_its_command_line(plan_with):
    engine = {"type": "command", "command": "serve --at {host}:{port} '{\"a\": 1}'"}
    plan = plan_with(engine=engine, frontend=None, roles=AGGREGATED, model={"container": "none"})
    [worker] = plan.processes
    assert worker.argv == ("serve", "--at", f"{symbols.ANY_ADDRESS}:8000", '{"a": 1}')
    assert worker.image is None


def test_the_directives_of_a_recipe_win_over_those_of_the_site(plan_with):
    site = {"default_account": "lab", "default_sbatch_directives": {"qos": "low", "mem": "1G"}}
    directives = {"mem": 0, "comment": "'a b'", "segment": 1, "exclusive": False, "requeue": ""}
    allocation = plan_with(site=site, sbatch_directives=directives).allocation
    assert allocation.account == "lab"
    assert allocation.directives == {
        "gpus-per-node": "4",
        "segment": "1",
        "qos": "low",
        "mem": "0",
        "comment": "a b",
        "requeue": "",
    }


def test_the_site_sets_defaults_by_image(plan_with):
    site = {"recipe_defaults": {"org/image:*": {"engine": {"set_visible_devices": True}}}}
    assert "--device-ids" not in processes_of(plan_with(site=site), "decode")[0].argv
    own = plan_with(site=site, engine={"set_visible_devices": False})
    assert "--device-ids" in processes_of(own, "decode")[0].argv


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("90", 90), ("1:30", 2), ("8:00:00", 480), ("1-2", 1560), ("1-0:30", 1470), ("0", None)],
)
def test_each_time_notation_of_slurm_gives_minutes(text, minutes):
    assert parse_minutes(text) == minutes


def test_a_roles_engine_options_are_laid_over_the_recipes(plan_with):
    own = {"engine": {"set_visible_devices": True}}
    plan = plan_with(engine={"connector": "lmcache"}, roles={"prefill": own, "decode": own})
    [decode] = processes_of(plan, "decode")
    assert plan.deployment.engine == "vllm"
    assert "LMCache" in flag_value(decode, "--kv-transfer-config")
    assert "--device-ids" not in decode.argv


def test_burstiness_makes_arrivals_gamma(plan_with):
    point = plan_with(benchmark={"req_rate": 4, "burstiness": 0.5}).points[0]
    assert (point.arrivals, point.burstiness) == ("gamma", 0.5)


def test_a_dataset_is_found_through_a_mount_and_takes_osl(plan_with, tmp_path, monkeypatch):
    (tmp_path / "prompts.jsonl").write_text('{"prompt": "Hello"}\n')
    monkeypatch.setenv("DATA", str(tmp_path))
    load = {"dataset_name": "custom", "dataset_path": "/data/prompts.jsonl"}
    point = plan_with(benchmark=load, extra_mount=["$DATA:/data"]).points[0]
    assert point.data_digest
    assert point.osl == 16


@pytest.mark.parametrize("path", ["~nobody-here/prompts.jsonl", "x" * 300])
def test_a_dataset_that_cannot_be_read_still_plans(plan_with, path):
    plan = plan_with(benchmark={"dataset_name": "custom", "dataset_path": path})
    assert plan.points[0].data_digest is None


@pytest.mark.parametrize(
    "changes",
    [
        {"engine": {"connector": '{"kv_connector": "DecodeBenchConnector"}'}},
        {"roles": {"decode": {"args": {"load_format": "DUMMY"}}}},
        {
            "engine": {"type": "command", "command": "serve --port {port} --load-format dummy"},
            "frontend": {"type": "vllm-router"},
        },
    ],
)
def test_faked_work_is_labelled_wherever_it_is_written(plan_with, changes):
    assert plan_with(**changes).deployment.faked_work


def test_a_profile_without_a_last_step_tells_the_engine_and_the_client_the_same(plan_with):
    plan = plan_with(**profiled(start_step=5))
    config = json.loads(flag_value(processes_of(plan, "decode")[0], "--profiler-config"))
    assert (config["delay_iterations"], config["max_iterations"]) == (5, 10)
    assert ("decode", 0, 5, 15) in plan.points[0].workers


@pytest.mark.parametrize(
    ("engine", "words", "label"),
    [
        ("sglang", ["--tp", "4", "--dp-size=4", "--enable-dp-attention"], "dp4"),
        ("vllm", ["-tp", "2", "-dp", "2", "--enable-expert-parallel"], "dep2tp2"),
        ("trtllm", ["--tp_size", "4", "--ep_size", "4"], "tep4"),
        ("trtllm", ["--tp_size", "2", "--cp_size", "2"], "tp2cp2"),
        ("mocker", [], "4gpu"),
    ],
)
def test_sizes_in_extra_args_name_the_topology(plan_with, engine, words, label):
    decode = {"args": {"tensor-parallel-size": 1}, "extra_args": words}
    planned = plan_with(engine={"type": engine}, roles={"decode": decode})
    assert planned.deployment.topology.endswith(f"-{label}")
    [worker] = processes_of(planned, "decode")
    assert worker.argv[len(worker.argv) - len(words) :] == tuple(words)


def test_extra_args_can_set_the_model_name_and_speculation(plan_with):
    words = ["--served-model-name", "mine", "--speculative_config.method=mtp"]
    words += ["--speculative_config.num_speculative_tokens", "3"]
    planned = plan_with(roles={"decode": {"extra_args": words}})
    assert (planned.served_model_name, planned.deployment.speculative) == ("mine", "mtp x3")


@pytest.mark.parametrize(
    "keys",
    [
        {"roles": {"decode": {"srun_options": {"api-key": "k3y-k3y-k3y"}}}},
        {"services": [{"name": "etcd", "srun_options": {"api-key": "k3y-k3y-k3y"}}]},
    ],
)
def test_a_secret_is_refused_in_the_slurm_options_of_any_step(plan_with, keys):
    with pytest.raises(InputError, match="Slurm shows its options"):
        plan_with(**keys)
