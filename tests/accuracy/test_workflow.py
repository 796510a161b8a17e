import gzip
import json
import os
import re
import subprocess

import pytest
import yaml

from servemake.client.accuracy.evals import gsm8k_task
from tests.conftest import ROOT
from tests.programs import MODEL

FAST = {"SERVEMAKE_SIM_SPEED": "20"}
ALONE = {"frontend": {"type": "vllm"}, "roles": {"prefill": None, "decode": None}}
ALONE["roles"]["agg"] = {"nodes": 1, "workers": 1}


def stored(study, kind):
    found = (json.loads(gzip.decompress(content)) for content in study.stored().values())
    return [one for one in found if one["point"]["kind"] == kind]


def series(study):
    tables = json.loads((study.results / ".work/tables.json").read_text())
    return {one["name"]: one for one in tables["series"]}


def test_corrupt_kv_fails_exactly_its_cells_and_leaves_the_frontier(study):
    study.recipe("sound.yaml", name="sound", environment={"SERVEMAKE_SIM_SPEED": "10"})
    study.recipe("bad.yaml", name="bad", environment=FAST | {"SERVEMAKE_SIM_FAULT": "corrupt-kv"})
    study.configure(accuracy={"needle": True})
    study.run()
    found = series(study)
    assert [cell["state"] for cell in found["sound"]["cells"]] == ["found"] * 18
    for cell in found["bad"]["cells"]:
        assert cell["state"] == ("missed" if cell["length"] > 32768 else "found")
    assert "6 of 18" in found["bad"]["disqualified"]
    best = re.search(r'<section id="best">.*?</section>', study.report(), re.DOTALL)[0]
    assert ">sound<" in best and ">bad<" not in best
    assert study.jobs()[0]["state"] == "finished"

    before = study.stored()
    study.configure(thresholds={"needle": 0.5})
    study.measure()
    assert study.stored() == before and "disqualified" not in series(study)["bad"]


def test_garbage_stops_a_job_before_any_load_unless_work_is_faked(study):
    fault = {"SERVEMAKE_SIM_FAULT": "garbage"}
    study.recipe(**ALONE, environment=fault)
    faking = fault | {"VLLM_MOE_ROUTING_SIMULATION_STRATEGY": "uniform_random"}
    study.recipe("faked.yaml", **ALONE, name="faked", environment=faking)
    study.configure(accuracy={"needle": True})
    assert "answers with garbage" in study.measure(status=1)
    assert {(p["recipe"], "faked work" in p["labels"]) for p in study.points()} == {("faked", True)}
    assert not stored(study, "needle")


def test_a_search_reuses_points_and_publishes_no_probe(study):
    roles = {**ALONE["roles"], "agg": {"nodes": 1, "workers": 1, "args": {"max-num-seqs": 6}}}
    load = {"concurrencies": [2], "num_prompts_mult": 5, "osl": 48, "random_range_ratio": 1}
    study.recipe(frontend=ALONE["frontend"], roles=roles, benchmark=load)
    study.measure()
    study.configure(search={"max_concurrency": 12}, slos=[{"ttft_p95_ms": 150}])
    study.run()
    (search,) = (one["records"] for one in stored(study, "search"))
    assert (search["found"], search["reused"]) == ([6], 1) and search["probes"]
    assert {"2", "6"} <= {point["concurrency"] for point in study.points()}
    assert all(int(p["requests"]) == 5 * int(p["concurrency"]) for p in study.points())
    assert "found concurrency 6" in study.report()
    assert "1 of 1 recipes are fresh" in study.run("-n")


def test_input_lengths_share_a_launch_and_a_search_finds_the_longest(study):
    roles = {**ALONE["roles"], "agg": {"nodes": 1, "workers": 1, "args": {"max-model-len": 1024}}}

    def measure(**load):
        load |= {"concurrencies": [2], "osl": 8}
        study.recipe(frontend=ALONE["frontend"], roles=roles, benchmark=load)
        return study.measure("only=small")

    told = measure(isl=[256, 64])
    assert re.search(
        r"64/8 at concurrency 2:\s.*tok/s out, p50 TTFT .* ms \(simulated\)", told, re.S
    )
    assert len(study.jobs()) == 1
    measure(isl=[64, 128, 256])
    assert [point["isl"] for point in study.jobs()[-1]["asked"]] == [128]
    assert [(p["recipe"], p["isl"]) for p in study.points()] == [
        ("small", n) for n in ("64", "128", "256")
    ]
    assert list(study.status()) == ["small"]
    told = measure(isl=None, search={"goal": "length"})
    assert "1,000 input tokens, where the context" in told
    assert "submitted" not in study.run()
    assert "found 1,000 input tokens" in study.report()
    assert (
        "against input length" in study.report()
        and "1,000 in / 8 out (simulated)</h3>" not in study.report()
    )
    assert ("1000", "true") in [(p["isl"], p["valid"]) for p in study.points()]


def test_a_search_that_runs_again_replaces_its_earlier_points(study):
    study.recipe(**ALONE, benchmark={"osl": 4})
    study.configure(search={"max_concurrency": 2}, slos=[{"tpot_p95_ms": 100}])
    study.measure()
    assert [point["concurrency"] for point in study.points()] == ["2"]
    study.run("--config", "rerun=small", SERVEMAKE_SIM_SPEED="0.04")
    assert "found nothing" in study.report()
    assert not study.points()
    assert len(stored(study, "load")) == 1


def test_power_and_engine_metrics_reach_the_table(study):
    script = "echo 'index, power.draw [W]'; while sleep 0.02; do echo '0, 300'; echo '1, 999'; done"
    facts = "[[ $* == *-lms* ]] || exec echo '81559, 81000, NVIDIA H100'"
    tool = study.write("bin/nvidia-smi", f"#!/bin/bash\n{facts}\n{script}\n")
    tool.chmod(0o755)
    study.env["PATH"] = f"{tool.parent}{os.pathsep}{study.env['PATH']}"
    command = (
        "servemake simulate -- vllm serve m --host {host} --port {port} --speculative-config x"
    )
    study.recipe(
        model={"container": "none"},
        engine={"type": "command", "command": command},
        frontend=None,
        resources={"gpus_per_node": 1},
        roles=ALONE["roles"],
        benchmark={"concurrencies": [2], "osl": 301, "random_range_ratio": 1},
        telemetry={"enabled": True, "required": True},
    )
    study.run()
    (point,) = study.points()
    assert float(point["gpu_power_w"]) == 300
    joules = 300 / float(point["output_tok_s"])
    assert float(point["joules_per_output_token"]) == pytest.approx(joules)
    assert (point["accept_length"], point["preemptions"]) == ("2.0", "0")
    assert float(point["kv_use_peak"]) > 0
    assert "GPU energy per output token" in study.report()
    assert study.jobs()[0]["provenance"]["engine_versions"] == {"command": "simulated"}


@pytest.mark.parametrize(
    "profiling", [{}, {"type": "rocprofv3", "delay_secs": 1, "duration_secs": 1}]
)
def test_a_profile_leaves_traces_of_rank_0_and_no_measurement(study, profiling):
    study.recipe(roles={"decode": {"nodes": 2, "workers": 2}})
    study.configure(profiling=profiling)
    study.run("profile")
    traces = list(study.results.glob("profiles/jobs/*/logs/profiles/*/*"))
    assert sorted(trace.parent.name for trace in traces) == ["decode", "prefill"]
    assert not study.stored()
    assert len((study.results / "profiles/points.csv").read_text().splitlines()) == 1
    assert "never measured" in study.run("-n")


def test_a_rehearsal_needs_no_lm_eval_and_gives_no_score(study):
    study.recipe(**ALONE, benchmark={"type": "gpqa", "repeat": 8})
    study.configure(accuracy={"gsm8k": True}, gsm8k_data="absent")
    study.run("--config", "rehearse=true", SERVEMAKE_LM_EVAL="absent")
    report = (study.results / "rehearsal/PERF_REPORT.html").read_text()
    assert report.count("rehearsed without lm-eval") == 2
    assert "test.jsonl: does not exist" in study.measure(status=1)


def test_a_task_that_lm_eval_cannot_run_is_not_submitted(study, need):
    need("lm_eval")
    study.write("task.yaml", {"dataset_path": "json", "output_type": "none such"})
    study.recipe(**ALONE, benchmark={"accuracy": {"tasks": {"task.yaml": True}}})
    assert "not submitted: lm-eval cannot load task.yaml" in study.measure(status=1)


@pytest.mark.slow
def test_the_deepseek_v4_flash_study_rehearses_into_one_report(study):
    study.run("--config", f"recipes={ROOT}/recipes/mi308x", "rehearse=true", **FAST)
    report = (study.results / "rehearsal/PERF_REPORT.html").read_text()
    assert report.count('<td class="found"') == 6 * 18
    assert len((study.results / "rehearsal/points.csv").read_text().splitlines()) == 1 + 6 * 3


@pytest.mark.slow
def test_a_real_model_scores_as_with_lm_eval_itself(study, need, shared, real_url, tmp_path):
    recipe = yaml.safe_load((ROOT / "recipes/cpu/smollm2-llama-server.yaml").read_text())
    # Caching and batching change a greedy answer now and then.
    recipe["roles"]["agg"]["args"] |= {"threads": 1, "no-cache-prompt": True}
    recipe["benchmark"] = {"type": "gsm8k", "num_examples": 12, "num_shots": 1, "max_tokens": 64}
    recipe["benchmark"] |= {"num_threads": 1, "accuracy": {"needle": {"lengths": [500, 1000]}}}
    study.write("recipes/mine/real.yaml", recipe)
    study.configure(recipes=["recipes/mine"], gsm8k_data=str(shared / "data/gsm8k"))
    study.site(model_paths={"smollm2": str(MODEL)})
    study.env["PATH"] += f"{os.pathsep}{need('llama-server').parent}"
    study.run()
    (ours,) = (one["records"] for one in stored(study, "eval"))
    assert [cell["records"]["prompt_tokens"] for cell in stored(study, "needle")].count(1000) == 3
    assert "gsm8k" in series(study)["smollm2-llama-server"]["disqualified"]

    (direct := tmp_path / "direct").mkdir()
    (direct / "task.yaml").write_text(yaml.safe_dump(gsm8k_task(str(shared / "data/gsm8k"))))
    options = f"""--model local-chat-completions --tasks gsm8k_marked --include_path {direct}
        --model_args model=m,base_url={real_url}/v1/chat/completions --apply_chat_template
        --fewshot_as_multiturn false --limit 12 --num_fewshot 1 --log_samples
        --gen_kwargs max_tokens=64,top_p=1 --output_path {direct}"""
    subprocess.run([need("lm_eval"), *options.split()], check=True)
    theirs = json.loads(next(direct.rglob("results*.json")).read_text())["results"]["gsm8k_marked"]
    assert len(ours["scores"]) == 2
    assert all(theirs[metric] == value for metric, (value, _) in ours["scores"].items())

    def answers(text):
        samples = (json.loads(line) for line in text.splitlines() if line.startswith('{"doc_id"'))
        return {sample["doc_id"]: sample["resps"] for sample in samples}

    assert answers(study.logs("lm-eval")) == answers(next(direct.rglob("samples*")).read_text())


@pytest.mark.slow
def test_needle_and_a_search_share_one_slurm_job(slurm_study):
    study = slurm_study
    load = {"concurrencies": [2], "num_prompts_mult": 5, "osl": 48, "random_range_ratio": 1}
    study.recipe(benchmark=load)
    study.configure(
        accuracy={"needle": {"lengths": [1024, 4096]}},
        search={"max_concurrency": 6},
        slos=[{"ttft_p95_ms": 10_000}],
    )
    study.run()
    (one,) = series(study).values()
    assert [cell["state"] for cell in one["cells"]] == ["found"] * 6
    assert [(p["concurrency"], p["valid"]) for p in study.points()] == [("6", "true")]
    assert "found concurrency 6" in study.report()
    assert "submitted" not in study.run()
    assert len(study.jobs()) == 1
