"""Checks the output and the exit status of `servemake check`, with and without --base."""

import subprocess

import pytest

from benchmarks.planning import past_limits
from tests.command_line import servemake


def test_the_exit_status_follows_the_worst_finding(write):
    assert servemake("check", write(), "--json").json_lines == []
    warned = write(("1p2d", "1p3d"), name="a,b.yaml")
    annotations = servemake("check", warned.name, "--github", status=1).stdout
    assert "::warning file=a%2Cb.yaml,line=2," in annotations
    servemake("check", warned, "--fail-on", "error", status=0)
    tabbed = write(("  path", "\tpath"))
    [finding] = servemake("check", tabbed, "--json", status=1).json_lines
    assert (finding["line"], finding["severity"]) == (4, "error")
    assert "tab" in finding["message"]
    output = servemake("check", "absent.yaml", warned, status=2)
    assert "no such file" in output.stderr
    assert "name-topology" in output.stdout
    assert "no git ref" in servemake("check", warned, "--base", "nowhere", status=2).stderr


def test_the_config_can_silence_a_rule(write):
    path = write(("1p2d", "1p3d"))
    silence = "checks: {silence: [{rule: name-topology, reason: as published}]}"
    write(text=silence, name="config/config.yaml")
    assert "2 silenced" in servemake("check", path).stderr


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_gives_the_same_findings(write, check, encoding):
    path = write(("9216", "9000"), ("roles:", "# 9 nodes total\nroles:"))
    clean = check(path)
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert len(clean) == 2
    assert check(path) == clean


def test_input_past_a_limit_is_refused(write):
    for text in past_limits(write().read_text()).values():
        assert "limit" in servemake("check", write(text=text), status=2).stderr


def test_a_review_against_a_git_ref(write):
    write(name="recipes/a.yaml")
    write(("qwen", "gone"), ("9216", "9999"), name="recipes/b.yaml")
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for step in (["init"], ["add", "."], ["commit", "-m", "First"], ["rm", "recipes/b.yaml"]):
        subprocess.run([*git, *step], check=True, capture_output=True)
    write(("roles:", "# Only a comment.\nroles:"), name="recipes/a.yaml")
    assert "0 changed, 0 new, 1 removed" in servemake("check", "recipes", "--base", "HEAD").stdout
    write(("9216", "9000"), ("WARN", "'<b>|x'"), name="recipes/a.yaml")
    review = servemake("check", "recipes", "--base", "HEAD", status=1).stdout
    assert "| decode context-length | 9216 | 9000 |" in review
    assert r"\<b\>\|x" in review
    assert "2 stale point(s) to measure, for at most 16.00 GPU-hours" in review
    for row in ("context-length | fail", "idle-nodes | pass", "master-image | not applicable"):
        assert f"| {row} |" in review


def test_a_review_reuses_what_the_study_has_measured(study, monkeypatch):
    monkeypatch.chdir(study.root)
    accuracy = {"needle": {"lengths": [256], "depths": [50]}}
    path = study.recipe(benchmark={"accuracy": accuracy})
    study.write("base/small.yaml", path.read_text())
    study.measure()
    study.recipe(benchmark={"concurrencies": [1, 4, 8]})
    review = servemake("check", path, "--base", "base").stdout
    assert "1 stale point(s) to measure, for about" in review
    assert "2 stored point(s) can be reused" in review
    assert "Accuracy: passed, simulated: needle found 1.000" in review
    study.recipe(environment={"NCCL_DEBUG": "WARN"})
    review = servemake("check", path, "--base", "base").stdout
    assert "Accuracy: not measured on this deployment" in review


def test_check_reads_the_file_of_prompts(write, check):
    write(name="rows.jsonl", text='{"prompt": "a", "max_tokens": 3}\n{"prompt": "b"}\n')
    recipe = write(("  osl: 1024\n", "  dataset_name: custom\n  dataset_path: rows.jsonl\n"))
    assert "rows.jsonl:2: Give `max_tokens`" in str(check(recipe))
