"""Points that InferenceX's scripts and aiperf measure."""

import json

import pytest

from tests.checkouts import FILES, SCRIPT, write_checkout
from tests.programs import MODEL, installed
from tests.studies import StudyFolder


def test_a_single_node_script_gives_points_that_its_content_makes_stale(study):
    checkout = study.root / "checkout"
    write_checkout(checkout)
    study.write("model/config.json", "{}")
    study.write("model/model.safetensors", "2")
    study.edit("checkout/configs/master.yaml", "cluster:h100-lab", "cpu")
    script = (checkout / SCRIPT).rename(checkout / SCRIPT.replace("h100", "cpu"))
    study.configure(recipes=["checkout/configs/master.yaml"])
    study.site(model_paths={"org/Toy": "./model"}, containers={"example/engine:v1": "none"})
    study.measure()
    shown = [(p["concurrency"], p["valid"], p["client"], p["osl_mean"]) for p in study.points()]
    assert shown == [("2", "true", "InferenceX", "10.0"), ("4", "true", "InferenceX", "10.0")]
    assert sum(path.is_file() for path in checkout.rglob("*")) == len(FILES)
    study.edit("checkout/utils/bench_serving/benchmark_serving.py", "3 * int", "2 * int")
    assert [one["state"] for one in study.status().values()] == ["stale"]
    study.run("--config", "rehearse=true")
    script.write_text("true\n")
    assert "it left no result file" in study.measure(status=1)


def agent_trace(name):
    turns = [
        {"t": n / 5, "type": "s", "model": "m", "in": 64 * (n + 2), "out": 8, "api_time": 0.1}
        | {"hash_ids": list(range(n + 2)), "think_time": 0.1}
        for n in range(4)
    ]
    head = {"id": name, "models": ["m"], "block_size": 64, "hash_id_scope": "local"}
    return json.dumps(head | {"requests": turns})


@pytest.mark.slow
def test_aiperf_replays_agents_and_a_clone_shows_the_point(slurm_study, need, tmp_path):
    study, key = slurm_study, "sk-never-to-be-seen"
    study.env |= {"SERVEMAKE_AIPERF": str(need("aiperf").parents[1]), "SERVEMAKE_API_KEY": key}
    for name in "ab":
        study.write(f"traces/{name}.json", agent_trace(name))
    arguments = {"custom-dataset-type": "weka_trace", "tokenizer": str(installed(MODEL))}
    load = {"type": "aiperf", "trace_file": "traces", "concurrencies": [2]}
    study.recipe(benchmark=load | {"aiperf_args": arguments | {"no-such-flag": 1}})
    assert "aiperf refuses its arguments" in study.measure(status=1)
    study.recipe(benchmark=load | {"aiperf_args": arguments})
    study.measure()
    (point,) = study.points()
    assert (point["client"], point["valid"], point["requests"]) == ("aiperf", "true", "20")
    files = (path for path in study.results.rglob("*") if path.is_file())
    assert not [path for path in files if key.encode() in path.read_bytes()]
    study.write(".gitignore", "/results/*\n!/results/measurements\n/.snakemake\n")
    study.git("init", "-q")
    study.git("add", "-A")
    study.git("commit", "-qm", "Measure")
    study.git("clone", "-q", ".", tmp_path / "clone")
    with StudyFolder(tmp_path / "clone") as clone:
        clone.run("report")
        assert clone.points() == [point]
        assert "aiperf" in (clone.results / "PERF_REPORT.html").read_text()
