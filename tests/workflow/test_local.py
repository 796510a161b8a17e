import os
import re
import signal
from itertools import pairwise
from pathlib import Path

import pytest
import requests

from tests.studies import until


def test_the_quickstart_measures_only_what_changed(study):
    assert "PERF_REPORT.html" in study.run()
    points, first = study.points(), study.stored()
    assert len({point["topology"] for point in points}) == 3
    assert {(point["valid"], point["simulated"]) for point in points} == {("true", "true")}
    assert not study.processes()

    recipe = study.root / "recipes/quickstart/1p1d.yaml"
    recipe.write_text("# A comment\n" + recipe.read_text())
    study.measure()
    assert study.stored() == first

    original = recipe.read_text()
    recipe.write_text("max-num-seqs: 32".join(original.rsplit("max-num-seqs: 64", 1)))
    assert "decode max-num-seqs 64 -> 32" in study.run("-n")
    study.measure()
    assert [job["id"][:15] for job in study.jobs()[3:]] == ["quickstart-1p1d"]

    recipe.write_text(original)
    study.measure()
    assert study.points() == points

    (study.results / "PERF_REPORT.html").unlink()
    recipe.write_text(original.replace("max-num-seqs: 64", "max-num-seqs: 8"))
    study.run("report")
    assert "max-num-seqs 64 -&gt; 8" in study.report()
    assert len(study.jobs()) == 4


def test_a_dry_run_changes_nothing(study):
    output = study.run("-n")
    assert re.search(r"quickstart-2p1d .*3 nodes, 6 GPUs, at most 6 GPU-hours", output)
    assert not study.results.exists()


def test_the_rule_graph_is_the_chain(study):
    graph = study.run("--rulegraph")
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', graph))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(\d+) -> (\d+)", graph)}
    chain = ["launch_scripts", "cluster_job", "metrics", "tables", "plot", "report_page"]
    assert set(pairwise(chain)) <= edges
    assert "cluster_job" not in study.run("report", "--rulegraph")


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--config", "reherse=true"], "rehearse"),
        (["--config", "rehearse=maybe"], "rehearse"),
        (["--config", "only=a", "--config", "rehearse=true"], "second --config"),
        (["--config", "only=quikstart-1p1d"], "nearest names are: quickstart-1p1d"),
        (["--config", "rerun=[12]"], "rerun=[12] matches no recipe"),
        (["--config", "site=nowhere.yaml"], "nowhere.yaml"),
        (["--profile", "ssh"], "needs hosts"),
    ],
)
def test_bad_settings_stop_the_call(study, arguments, told):
    assert told in study.run(*arguments, status=2)
    assert not study.jobs()


def test_a_dry_run_names_each_bad_recipe(study):
    text = (study.root / "recipes/quickstart/2p1d.yaml").read_text()
    mistakes = {
        r"0.yaml:13: .*gpus_per_node": ("gpus_per_node:", "gpus_per_nod:"),
        r"1.yaml:\d+: .*isl": ("isl: 512", "isl: long"),
        r"2.yaml:\d+: .*node": ("nodes: 2", "nodes: 1"),
    }
    for number, (old, new) in enumerate(mistakes.values()):
        study.write(f"recipes/quickstart/{number}.yaml", text.replace(old, new))
    output = study.run("-n", status=2)
    assert [told for told in mistakes if not re.search(told, output)] == []
    assert not study.jobs()


def test_one_failure_does_not_stop_the_others(study):
    study.recipe()
    study.recipe("dies.yaml", name="dies", environment={"SERVEMAKE_SIM_FAULT": "die-at-start"})
    study.recipe("real.yaml", name="real", model={"container": "vllm/vllm-openai:v1"})
    output = study.run(status=1)
    assert "real was not submitted" in output
    assert {point["recipe"] for point in study.points()} == {"small"}
    assert "exited with status 1" in study.report()
    assert "It needs 2 nodes" in study.report()


def test_a_finding_blocks_only_its_recipe_and_only_if_it_spoils_the_run(study):
    study.recipe("a.yaml", name="claims-4p4d")
    study.recipe("b.yaml", name="b", roles={"decode": {"args": {"max-model-len": 70}}})
    study.recipe("c.yaml", name="c", environment={"C": "1"}, benchmark={"prefix_tokens": 900})
    output = study.measure(status=1)
    assert "c was not submitted: The shared prefix" in output
    assert re.search(r"b was not submitted: recipes/mine/b.yaml:\d+", output)
    assert "note: recipes/mine/a.yaml" in output
    assert {point["recipe"] for point in study.points()} == {"claims-4p4d"}


def test_recipes_that_differ_only_in_workload_share_a_launch(study):
    study.recipe()
    study.recipe("other/small.yaml", benchmark={"isl": 32})
    study.measure()
    assert len(study.jobs()) == 1
    assert {point["recipe"] for point in study.points()} == {"small"}
    assert len(study.stored()) == 4


def test_an_interrupted_rerun_resumes_and_keeps_earlier_measurements(study):
    study.recipe()
    study.measure()
    kept = study.stored()
    controller = study.start("--config", "rerun=small", SERVEMAKE_SIM_FAULT="stall-after:9")
    until(lambda: len(study.stored()) == 3)
    os.kill(controller.pid, signal.SIGKILL)
    until(lambda: not study.processes())
    study.measure("rerun=small")
    assert len(study.stored()) == 4
    assert kept.items() <= study.stored().items()
    study.measure("rerun=small")
    assert len(study.stored()) == 6


def test_secrets_reach_the_process_and_no_file(study):
    secret = "hf_0123456789abcdefghijklmnopqrstuvwx"
    command = 'echo "got $HF_TOKEN of ${#HF_TOKEN}"'
    study.site(default_bash_preamble=f"export OTHER_TOKEN='{secret[::-1]}'; echo $OTHER_TOKEN.")
    study.recipe(
        environment={"HF_TOKEN": secret},
        benchmark={"type": "custom", "command": command},
    )
    study.run()
    assert f"got <secret> of {len(secret)}" in study.logs("client-*")
    assert "<secret>." in study.logs("client-*")
    for text, source in ((secret, "small.yaml"), (secret[::-1], "site.yaml")):
        files = filter(Path.is_file, study.root.rglob("*"))
        assert [path.name for path in files if text.encode() in path.read_bytes()] == [source]


def test_a_recipe_outside_the_study_leaves_no_path_in_what_is_committed(study):
    outside = study.recipe().rename(study.root.parent / "outside.yaml")
    study.measure(f"recipes={outside}")
    study.run("report")
    assert {point["valid"] for point in study.points()} == {"true"}
    assert "recipe is gone" not in study.report()
    committed = [*study.results.glob("*.*"), *study.results.glob("measurements/*/*.json")]
    assert not [p for p in committed if p.is_file() and str(outside.parent) in p.read_text()]


def test_derived_files_that_are_cut_short_are_rebuilt(study):
    study.recipe()
    study.run()
    report = study.report()
    assert "Nothing to be done" in study.run()
    derived = [*study.results.glob("*.*"), *study.results.glob("plots/*")]
    for path in filter(Path.is_file, [*derived, *study.results.glob(".work/**/*")]):
        path.write_bytes(path.read_bytes()[:40])
    study.run()
    assert study.report() == report
    assert len(study.jobs()) == 1


def test_ctrl_c_stops_a_job_on_this_machine(study):
    study.recipe()
    controller = study.start_stalling()
    controller.send_signal(signal.SIGINT)
    assert controller.wait(20) != 0
    assert not study.processes()
    assert "was cancelled" in study.report()
    assert len(study.points()) == 1


def test_a_master_config_is_rehearsed_through_its_filters(study, shared):
    (config,) = shared.glob("cases/master/**/amd-master.yaml")
    filters = ["precision=fp8", "model_prefix=qwen3.5", "seq_lens=8k1k", "smoke=true"]
    study.results /= "rehearsal"
    study.measure(f"recipes={config}", "rehearse=true", *filters)
    points = study.points()
    assert len(points) == len(study.jobs()) > 0
    assert {point["valid"] for point in points} == {"true"}


def test_a_manual_deployment_stays_up_until_it_is_stopped(study):
    study.recipe(benchmark={"type": "manual"})
    controller = study.start("results/points.csv")
    told = until(lambda: re.search(r"at (http://\S+) .*touch (\S+)", controller.output()))
    assert "some-model" in requests.get(f"{told[1]}/v1/models").text
    (study.root / told[2]).touch()
    assert controller.wait() == 0
    assert not study.processes()


def test_the_first_night_passes_the_gate(study):
    study.recipe()
    study.measure()
    assert "new" in study.run("compare", "*~1", "*", "--markdown", program="servemake")
    assert "0 earlier" in study.run("compare", "small~1", "small", program="servemake", status=2)
