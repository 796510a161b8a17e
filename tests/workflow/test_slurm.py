import os
import random
import re

import pytest

from tests.conftest import ROOT
from tests.programs import MODEL, short_llama_recipe
from tests.studies import until


def facts_of_last_job(study):
    (progress,) = sorted(study.results.glob("jobs/*/progress.log"), key=os.path.getmtime)[-1:]
    slurm_id = re.search(r"Slurm job (\d+)", progress.read_text())[1]
    return study.cluster.run("scontrol", "show", "job", slurm_id)


def test_the_quickstart_runs_as_multi_node_jobs_once(slurm_study):
    output = slurm_study.run()
    assert sorted(len(hosts.split(", ")) for hosts in re.findall(r"job \d+ on (.*)", output)) == [
        *(2, 2, 3)
    ]
    assert [point["valid"] for point in slurm_study.points()] == ["true"] * 12
    assert "submitted" not in slurm_study.measure()
    assert len(slurm_study.jobs()) == 3


def test_the_18_node_recipe_is_rehearsed_as_planned(slurm_study, shared):
    study = slurm_study
    (recipe,) = shared.glob("cases/pr1164/reviewed/**/disagg-gb200-7p1d-dep8-dep16.yaml")
    study.results /= "rehearsal"
    output = study.measure(f"recipes={recipe}", "rehearse=true")
    hosts = re.search(r"job \d+ on (.*)", output)[1].split(", ")
    plan = study.json("plan", recipe)[0]
    assert len(hosts) == len(plan["processes"]) == 18
    for process in plan["processes"]:
        host, gpus = hosts[process["node_index"]], ",".join(map(str, process["gpus"]))
        name = f"{process['role']}-{process['worker_index']}-node{process['node_index']}"
        assert f"on {host} ({study.cluster.address(host)}), GPUs [{gpus}]" in study.logs(name)
    assert {(point["valid"], point["simulated"]) for point in study.points()} == {("true", "true")}
    assert "TresPerNode=gres:gpu:4" in facts_of_last_job(study)
    assert not (study.root / "results/measurements").exists()


def test_slurm_gets_what_the_recipe_and_the_site_ask(slurm_study):
    study = slurm_study
    study.site(default_account="team a", default_partition="urgent")
    study.recipe(
        sbatch_directives={"comment": '{"why": "$HOME `id`"}', "cpus-per-task": 16, "mem": 0},
        srun_options={"export": "ALL,FROM_SRUN=yes"},
        slurm={"time_limit": "8:00:00"},
        benchmark={"type": "custom", "command": "env | grep -E 'FROM_SRUN|^SLURM_(CPUS|MEM)'"},
    )
    study.measure()
    facts = facts_of_last_job(study)
    for told in (
        *("Account=team a", "Partition=urgent", "TimeLimit=08:00:00", "CPUs/Task=16"),
        *('Comment={"why": "$HOME `id`"}', "NumNodes=2 NumCPUs=288", "MinMemoryNode=0"),
        *("OverSubscribe=NO", "Requeue=1"),
    ):
        assert told in facts
    assert "FROM_SRUN=yes" in study.logs("client-*")
    assert "SLURM_CPUS_ON_NODE=144" in study.logs("client-*")


def test_a_job_that_slurm_would_refuse_is_not_submitted(slurm_study):
    slurm_study.recipe(slurm={"partition": "nowhere"})
    output = slurm_study.measure(status=1)
    assert "invalid partition" in output.lower()
    assert "has been submitted" not in output


@pytest.mark.slow
def test_the_site_caps_the_nodes_held_at_once(slurm_study):
    slurm_study.site(max_nodes=3, use_exclusive_sbatch_directive=False)
    slurm_study.run()
    spans = sorted(
        (j["timeline"][1]["start"], j["timeline"][-1]["end"]) for j in slurm_study.jobs()
    )
    assert [moment for span in spans for moment in span] == sorted(sum(spans, ()))
    assert "CPUs/Task=144" in facts_of_last_job(slurm_study)


@pytest.mark.slow
def test_a_rehearsal_runs_on_smaller_nodes_and_says_so(slurm_study):
    slurm_study.recipe(model={"container": "vllm/vllm-openai:v1"}, resources={"gpus_per_node": 16})
    assert "Slurm would refuse the real job" in slurm_study.run("--config", "rehearse=true")


def test_a_real_engine_with_a_real_model(slurm_study, need):
    study = slurm_study
    study.env["PATH"] += f"{os.pathsep}{need('llama-server').parent}"
    study.site(model_paths={"smollm2": str(MODEL)})
    study.write("real.yaml", short_llama_recipe())
    study.measure("recipes=real.yaml")
    assert {(p["valid"], p["simulated"], p["failed"]) for p in study.points()} == {
        ("true", "false", "0")
    }
    assert study.jobs()[0]["provenance"]["model_revision"]


@pytest.mark.parametrize(
    ("engine", "router"), [("sglang", "sglang-router"), ("vllm", "vllm-router")]
)
def test_a_real_router_routes_to_simulated_workers(slurm_study, need, engine, router):
    study = slurm_study
    study.site(
        rehearse_with_real=["frontend"],
        default_bash_preamble=f"PATH={need('vllm-router').parent}:$PATH",
    )
    args = {"max-num-seqs": None}
    study.recipe(
        engine=engine,
        frontend={"type": router, "args": {"policy": "round_robin"}},
        roles={"prefill": {"nodes": 2, "workers": 2, "args": args}, "decode": {"args": args}},
        benchmark={"concurrencies": [2, 16]},
    )
    study.measure()
    assert [point["valid"] for point in study.points()] == ["true", "true"]
    (script,) = study.results.glob("jobs/*/scripts/commands/frontend*.sh")
    assert "simulator" not in script.read_text()


def sample_of_corpus(study, shared, size=30):
    folders = [shared / "corpus" / name for name in ("inferencex", "srt-slurm")]
    plans = study.json("plan", *folders, status=None)
    random.Random(4).shuffle(plans)
    kinds = {(plan["backend"], plan["frontend"]): plan for plan in plans}
    chosen = [*kinds.values(), *plans[: size - len(kinds)]]
    return [plan["path"] + (f":{plan['variant']}" if plan["variant"] else "") for plan in chosen]


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("source", ["shipped", "corpus"])
def test_recipes_rehearse(slurm_study, shared, source):
    study = slurm_study
    study.results /= "rehearsal"
    recipes = sample_of_corpus(study, shared) if source == "corpus" else [str(ROOT / "recipes")]
    study.configure(recipes=recipes, rehearse=True)
    controller = study.start()
    assert controller.wait() == 0, controller.output()
    assert {row["state"] for row in study.status().values() if row["points"]} == {"fresh"}
    assert {point["reason"] for point in study.points()} == {""}


@pytest.mark.parametrize("kind", ["study", "slurm_study"])
def test_a_deployment_that_is_kept_alive_takes_new_points(kind, request):
    study = request.getfixturevalue(kind)
    study.recipe(benchmark={"keep_alive": True, "concurrencies": [1]})
    first = study.start("results/points.csv")
    until(lambda: "serving" in first.output())
    started = {process.pid for process in study.processes("worker")}
    study.recipe(benchmark={"keep_alive": True, "concurrencies": [1, 2]})
    assert "keeps alive" in study.measure()
    assert [(p["concurrency"], p["valid"]) for p in study.points()] == [
        ("1", "true"),
        ("2", "true"),
    ]
    assert {process.pid for process in study.processes("worker")} == started
    assert [phase["kind"] for job in study.jobs() for phase in job["timeline"]].count("load") == 1
    study.run("cancel", "small", program="servemake")
    assert first.wait(120) == 0, first.output()
