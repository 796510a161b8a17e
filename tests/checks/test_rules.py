"""Makes each mistake in a correct recipe, and expects its rule at its line."""

import pytest

from servemake.checks.checker import check_before_submission
from servemake.checks.manual import manual
from servemake.checks.settings import CheckSettings
from servemake.errors import InputError
from servemake.planning.planner import plan
from servemake.recipes.loading import load_recipes
from servemake.recipes.schema.site import Site
from tests.conftest import ROOT

BUFFER = "SGLANG_MORI_NUM_MAX_DISPATCH_TOKENS_PER_RANK"
TOKEN = "hf_" + "a1" * 17
VLLM = [
    ("engine: sglang", "engine: vllm"),
    ("sglang-router", "dynamo"),
    ("lmsysorg/sglang:v0.5.8", "vllm/vllm-openai:v0.22.0"),
    *[("tp-size", "tensor-parallel-size")] * 2,
]


def prefill(*flags):
    return "tp-size: 8", "\n      ".join(("tp-size: 8", *flags))


def decode(*flags):
    return "context-length: 9216", "\n      ".join(("context-length: 9216", *flags))


def variable(text):
    return "NCCL_DEBUG: WARN", text


def extra(*words):
    return "gpus: 4", f"gpus: 4\n    extra_args: {list(words)}"


def comment(text):
    return "roles:", f"# {text}\nroles:"


MORI = ("moe-a2a-backend: mori", "dp-size: 8", "enable-dp-attention: true")
# The rule, text on the line that it must name, and the edits.
MISTAKES = [
    ("invalid", "wokers", ("workers: 2", "wokers: 2")),
    ("invalid", "backend", ("engine: sglang", "backend: {type: sglang}")),
    (
        "unplannable",
        "services",
        ("roles:", "services: [{name: a, type: b, options: {port: 1}}]\nroles:"),
    ),
    ("unplannable", "dynamo", ("roles:", "dynamo: {source: {rev: a, wheel: b}}\nroles:"), *VLLM),
    ("invalid", "repeat", ("osl: 1024", "osl: 1024\n  repeat: 1000")),
    ("duplicate-key", "tensor-parallel-size", decode("tensor-parallel-size: 2")),
    ("flag-form", "cuda-graph-bs", decode("cuda-graph-bs: 1 2 4")),
    ("launch-flag", "sbatch", ("roles:", "sbatch_directives: {nodes: 7}\nroles:")),
    ("unplannable", "sa-bnch", ("sa-bench", "sa-bnch")),
    ("duplicate-key", "osl: 512", ("osl: 1024", "osl: 1024\n  osl: 512")),
    ("duplicate-key", "page_size", decode("page_size: 16")),
    ("no-effect", "nccl-port", decode("nccl-port: 5")),
    ("too-few-gpus", "tp-size: 16", ("tp-size: 4", "tp-size: 16")),
    ("too-few-gpus", "dp-size", decode("dp-size: 2")),
    ("idle-gpus", "tp-size: 2", ("tp-size: 4", "tp-size: 2")),
    ("too-few-gpus", "extra_args", extra("--tp", "16")),
    ("idle-gpus", "extra_args", extra("--tensor-parallel-size=2")),
    ("duplicate-key", "extra_args", extra("--max-running-requests", "128")),
    ("context-length", "extra_args", extra("--context-length", "4096")),
    ("faked-work", "extra_args", extra("--load-format", "dummy")),
    ("flag-form", "extra_args", extra("--log-level info")),
    ("flag-form", "trust", decode('trust-remote-code: "true"')),
    ("flag-form", "page-size", ("engine: sglang", "engine: trtllm")),
    ("launch-flag", "nnodes", decode("nnodes: 2")),
    ("launch-flag", "frontend", ("sglang-router,", "sglang-router, args: {port: 30000},")),
    ("missing-role", "workers: 1", ("workers: 2", "workers: 0")),
    ("speculation-off", "num-steps", decode("speculative-num-steps: 3")),
    ("speculation-off", "EAGLE", prefill("speculative-algorithm: EAGLE")),
    ("no-effect", "caching", ("engine: sglang", "engine: {enable_prefix_caching: false}")),
    ("no-effect", "WARN", ("roles:", "environment: {NCCL_DEBUG: INFO}\nroles:")),
    ("no-effect", "VISIBLE", variable("CUDA_VISIBLE_DEVICES: '4,5,6,7'")),
    ("no-effect", "concurrencies", ("osl: 1024", "osl: 1024\n  search: true")),
    ("indivisible-sizes", "ep-size", decode("ep-size: 3")),
    ("too-few-nodes", "workers: 3", ("workers: 2", "workers: 3")),
    ("idle-nodes", "nodes: 2", ("nodes: 1\n    workers: 2", "nodes: 2\n    workers: 2")),
    ("node-size", "gpus_per_node", ("gpu_type: h200", "gpu_type: gb200")),
    ("context-length", "9215", ("9216", "9215")),
    ("context-length", "9216", ("osl: 1024", "osl: 1024\n  random_range_ratio: 1")),
    ("context-length", "9216", ("isl: 8192", "isl: [8200, 1024]")),
    ("decode-capacity", "concurrencies", ("128]", "256]")),
    ("repeated-concurrency", "concurrencies", ("128]", "8]")),
    (
        "chat-template",
        "use_chat",
        decode("speculative-algorithm: EAGLE"),
        ("osl: 1024", "osl: 1024\n  use_chat_template: false"),
    ),
    ("eager-decode", "disable-cuda", decode("disable-cuda-graph: true")),
    ("kv-type-mismatch", "bf16", ("fp8_e4m3", "bf16")),
    ("block-size-mismatch", "32", ('"64"', "32")),
    ("model-mismatch", "org/b", prefill("revision: org/a"), decode("revision: org/b")),
    ("connector-mismatch", "nixl", decode("disaggregation-transfer-backend: nixl")),
    ("connector-mismatch", "mooncake", *VLLM, decode("connector: mooncake")),
    ("wrong-role", "disaggregation-mode", decode("disaggregation-mode: prefill")),
    ("bootstrap-port", "31000", prefill("disaggregation-bootstrap-port: 31000")),
    ("malformed-json", "kv-events", decode("""kv-events-config: '{"a": 1,}'""")),
    ("out-of-range", "mem-fraction", decode("mem-fraction-static: 85")),
    ("misspelt-flag", "runing", ("running", "runing")),
    ("unfilled-placeholder", "job_id", variable("CACHE: '/tmp/{job_id}'")),
    ("incompatible", "numa-bind", *VLLM, decode("numa-bind: true")),
    ("incompatible", "read_mode", *VLLM, decode("kv-transfer-config: {x: {read_mode: true}}")),
    ("mori-prefill-buffer", "chunked", prefill(*MORI, "chunked-prefill-size: 131072")),
    (
        "mori-decode-buffer",
        BUFFER,
        variable(f"{BUFFER}: 16"),
        decode("moe-a2a-backend: mori", "cuda-graph-bs: [1, 64]"),
    ),
    ("small-prefill-chunk", "chunked", prefill(*MORI, "chunked-prefill-size: 8192")),
    ("dp-attention-required", "mori", ("org/model", "DeepSeek-V4-Flash"), decode(MORI[0])),
    ("name-topology", "name", ("1p2d", "1p3d")),
    ("name-topology", "name", ("tp8-tp4", "dep8-tp4")),
    ("name-precision", "precision", ("precision: fp8", "precision: fp4")),
    ("name-gpu", "name", ("qwen-h200", "qwen-b200")),
    ("name-speculative", "name", ("qwen-", "qwen-mtp-")),
    ("name-lengths", "name", ("qwen-", "qwen-1k1k-")),
    ("comment-pointer", "#", comment("See ../old/base.yaml for the pin.")),
    ("comment-topology", "#", comment("Topology: 1 prefill + 2 decode workers. 3 nodes total.")),
    ("comment-gpu", "#", comment("Tuned on our GB300 rack.")),
    ("floating-image", "container", ("v0.5.8", "dev-cu13")),
    ("upstream-image", "container", ("lmsysorg/", "vendor/")),
    ("model-override", "override", decode("json-model-override-args: {num_hidden_layers: 4}")),
    ("faked-work", "SIMULATE", variable("SGLANG_SIMULATE_ACC_LEN: 3")),
    ("secret", TOKEN, variable(f"HF_TOKEN: {TOKEN}")),
    ("secret", TOKEN, comment(TOKEN)),
    ("private-address", "10.1.2.3", variable("PEER: 10.1.2.3")),
    ("bad-silence", "#", comment("servemake: ignore[secret]")),
]
HARMLESS = [
    [],
    [decode("dp-size: 4", "enable-dp-attention: true")],
    [prefill("context-length: 8200", "nnodes: 1")],
    [("      tp-size: 4\n", ""), extra("--tp=4", "--page-size", "64")],
    [("osl: 1024", "osl: 1024\n  osl: 1024")],
    [decode("fp6-gemm-backend: a", "min-running-requests: 1", "a-flag-of-tomorrow: 1")],
    [decode("json-model-override-args: {rope_scaling: {factor: 4}}")],
    [variable("HF_TOKEN: '${HF_TOKEN}', HOST: 127.0.0.1, AT: '{node_ip}'")],
    [comment("Adapted from the GB300 recipe. 1 prefill + 2 decode workers. 2 nodes total.")],
    [comment("See recipe.yaml.")],
]


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda mistake: mistake[0])
def test_a_mistake_is_found_at_its_line(write, check, mistake):
    rule, marker, *edits = mistake
    path = write(*edits)
    findings, lines = check(path), path.read_text().split("\n")
    assert any(f.rule == rule and marker in lines[f.line - 1] for f in findings), findings
    assert TOKEN not in str(findings)


@pytest.mark.parametrize("edits", HARMLESS)
def test_what_only_looks_wrong_passes(write, check, edits):
    assert check(write(*edits)) == []


def test_all_mistakes_of_a_file_are_told(write, check):
    slips = ("workers: 2", "wokers: 2"), ("osl: 1024", "osl: many"), ("name:", "colour: red\nname:")
    path = write(*slips, ("fp8_e4m3", "bf16"), ("tp-size: 4", "tp-size: 16"))
    rules = [finding.rule for finding in check(path) if finding.severity == "error"]
    assert rules.count("invalid") == 3
    assert set(rules) == {"invalid", "kv-type-mismatch", "too-few-gpus"}


def test_a_key_with_extra_words_gets_a_suggestion(write, check):
    [finding] = check(write(("  prefill:", "  prefill_role_settings:")))
    assert "Did you mean `prefill`?" in finding.message


def test_the_odd_sibling_is_found_when_it_is_checked_alone(write, check):
    usual = [write(name=f"{name}.yaml") for name in "abc"]
    odd = write(("v0.5.8", "v0.5.7"))
    assert [(finding.rule, finding.line) for finding in check(odd)] == [("sibling-image", 5)]
    assert check(usual[0]) == []


def test_a_rule_is_silenced_only_with_a_reason(write, check):
    bare = check(write(("9216", "9000  # servemake: ignore[context-length]")))
    assert {finding.rule for finding in bare} == {"bad-silence", "context-length"}
    assert check(write(("9216", "9000  # servemake: ignore[context-length] short answers"))) == []
    path, silence = write(("9216", "9000")), {"rule": "context-length", "reason": "known"}
    assert check(path, silence=[silence]) == []
    assert check(path, silence=[silence | {"paths": ["other/*"]}]) != []
    for wrong in ({"reason": " "}, {"rule": "context-lenght"}):
        with pytest.raises(InputError):
            check(path, silence=[silence | wrong])


def test_a_site_adds_incompatibilities(write, check):
    known = {"setting": "page_size", "before": "0.5.9", "severity": "error", "reason": "It hangs."}
    findings = check(write(), incompatibilities=[known])
    assert [(finding.line, finding.blocks) for finding in findings] == [(19, True), (28, True)]
    assert check(write(("v0.5.8", "v0.5.10")), incompatibilities=[known]) == []


def test_only_the_recipe_that_would_fail_is_blocked(write):
    bad = write(("9216", "9000"), name="bad.yaml")
    faking = write(variable("SGLANG_SIMULATE_ACC_LEN: 3"), ("1p2d", "9p9d"))
    recipes = [recipe for path in (bad, faking) for recipe in load_recipes(str(path), Site())]
    found = check_before_submission(recipes, Site(), CheckSettings())
    assert [finding.blocks for finding in found[str(bad)]] == [True]
    assert {finding.blocks for finding in found[str(faking)]} == {False}
    assert plan(recipes[1], Site()).deployment.faked_work == ("SGLANG_SIMULATE_ACC_LEN=3",)


def test_yaml_of_other_programs_is_passed_over_in_a_folder(write, check):
    other = write(text="name: conda\ndependencies: [python]", name="env.yaml")
    assert check(write().parent) == []
    assert check(other)[0].rule == "invalid"


def test_the_shipped_recipes_are_clean(check):
    assert check(ROOT / "recipes") == []


def test_the_manual_is_current():
    assert (ROOT / "docs/checks.md").read_text(encoding="utf-8") == manual(), "make reference"
