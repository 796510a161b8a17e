"""Checks whether a model fits its GPUs, against mistakes, real deployments and vLLM's log."""

import csv
import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from benchmarks.tuning_silicon import config_file, role_shapes
from servemake.checks.checker import check_before_submission
from servemake.checks.fitting import Fitter
from servemake.checks.settings import CheckSettings
from servemake.checks.table import SECTIONS
from servemake.planning.fit.architecture import read_architecture
from servemake.planning.fit.gpus import find_gpu
from servemake.planning.placement import parallelism
from servemake.recipes.loading import load_recipes
from servemake.recipes.schema.site import Site
from tests.command_line import servemake
from tests.programs import ENVS, MODEL, installed

FIT_RULES = {rule.name for rule in SECTIONS["Model and GPUs"]}
LLAMA_70B = {
    **{"model_type": "llama", "hidden_size": 8192, "intermediate_size": 28672},
    **{"num_hidden_layers": 80, "num_attention_heads": 64, "num_key_value_heads": 8},
    **{"vocab_size": 128256, "max_position_embeddings": 8192},
}
SMALL_MOE = LLAMA_70B | {"model_type": "mixtral", "num_hidden_layers": 4, "num_local_experts": 10}
CORPUS_MODELS = {
    r"v4.pro|deepseekv4": "deepseek-ai--DeepSeek-V4-Pro",
    r"dsr1|dsfp|deepseek-r1": "deepseek-ai--DeepSeek-R1",
    r"glm-?5(?!\.2)": "zai-org--GLM-5",
    r"qwen3\.5": "Qwen--Qwen3.5-397B-A17B",
    r"kimi-?k2": "moonshotai--Kimi-K2.5",
    r"minimax-m3": "MiniMaxAI--MiniMax-M3",
    r"qwen3-0.6b": "Qwen--Qwen3-0.6B",
    r"qwen3-32b": "Qwen--Qwen3-32B",
    r"nemotron-3": "nvidia--NVIDIA-Nemotron-3-Super-120B-A12B-FP8",
    r"gpt-oss": "openai--gpt-oss-120b",
}


def write_model(folder, config, gigabytes=0):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if gigabytes:
        with (folder / "model.safetensors").open("wb") as file:
            file.truncate(int(gigabytes * 1e9))
    return folder


def write_recipe(model, gpus, args=None, *, engine="vllm", gpu="h100", precision="bf16", **load):
    per_node = min(gpus, 8)
    role = {"nodes": gpus // per_node, "workers": 1, "gpus": gpus}
    recipe = {
        "schema": 2,
        "name": "r",
        "model": {"path": str(model), "container": "image:1", "precision": precision},
        "resources": {"gpu_type": gpu, "gpus_per_node": per_node},
        "engine": engine,
        "roles": {"agg": role | {"args": {"tensor_parallel_size": gpus} | (args or {})}},
        "benchmark": {"type": "sa-bench", "isl": 1024, "osl": 1024, "concurrencies": [1]} | load,
    }
    (path := model.parent / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return path


def fit_findings(recipes, site=None):
    found = check_before_submission(list(recipes), site or Site(), CheckSettings())
    return [one for each in found.values() for one in each if one.rule in FIT_RULES]


def outcome(path):
    """Returns each rule that found something, and whether it blocks the run."""
    return {one.rule: one.blocks for one in fit_findings(load_recipes(str(path), Site()))}


@pytest.mark.parametrize(
    ("gpus", "args", "more", "expected"),
    [
        (4, {}, {}, {}),
        (1, {}, {}, {"weights-memory": True}),
        (1, {}, {"precision": "fp8"}, {"weights-memory": True}),  # the files' size counts
        (1, {"quantization": "fp8"}, {}, {}),
        (1, {"cpu-offload-gb": 80}, {}, {}),
        (1, {}, {"gpu": "unheard-of"}, {}),
        (2, {}, {"gpu": "A100-40GB"}, {"weights-memory": True}),
        (2, {"gpu-memory-utilization": "0.8"}, {}, {"weights-memory": True}),
        (2, {"tensor_parallel_size": 1, "data-parallel-size": 2}, {}, {"weights-memory": True}),
        (2, {"tensor_parallel_size": 1, "pipeline-parallel-size": 2}, {}, {}),
        (6, {}, {}, {"indivisible-heads": True}),
        (4, {}, {"isl": 16000}, {"model-context": True}),
        (4, {"max-model-len": 9000}, {}, {"model-context": True}),
        (4, {"hf-overrides": '{"max_position_embeddings": 32768}'}, {"isl": 16000}, {}),
        (
            2,
            {"hf-overrides": {"max_position_embeddings": 10**6}, "max-model-len": 10**6},
            {},
            {"request-memory": True},
        ),
        (4, {}, {"concurrencies": [200]}, {}),
        (4, {}, {"concurrencies": [400]}, {"kv-capacity": False}),
        (4, {"kv-cache-dtype": "fp8"}, {"concurrencies": [400]}, {}),
    ],
)
def test_a_dense_model_is_checked_for_memory_heads_and_context(
    tmp_path, gpus, args, more, expected
):
    model = write_model(tmp_path / "model", LLAMA_70B, gigabytes=141.1)
    assert outcome(write_recipe(model, gpus, args, **more)) == expected


@pytest.mark.parametrize(
    ("engine", "args", "expected"),
    [
        ("sglang", {"ep-size": 4}, {"indivisible-experts": True}),
        ("sglang", {"ep-size": 4, "ep-num-redundant-experts": 2}, {}),
        ("vllm", {"enable-expert-parallel": True}, {}),
    ],
)
def test_experts_must_divide_where_the_engine_asks_for_it(tmp_path, engine, args, expected):
    model = write_model(tmp_path / "model", SMALL_MOE)
    assert outcome(write_recipe(model, 4, args, engine=engine)) == expected


@pytest.mark.parametrize(
    "config",
    [
        LLAMA_70B | {"model_type": "new"},
        LLAMA_70B | {"layer_types": ["new"] * 80},
        LLAMA_70B | {"hidden_size": "wide"},
        LLAMA_70B | {"num_attention_heads": 0},
        LLAMA_70B | {"text_config": 3},
        [],
    ],
)
def test_nothing_is_said_of_an_unknown_architecture(tmp_path, config):
    assert outcome(write_recipe(write_model(tmp_path / "model", config, 810), 1)) == {}


def test_plan_shows_the_memory_of_each_role(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write_recipe(write_model(tmp_path / "model", LLAMA_70B, 141.1), 4)
    shown = servemake("plan", path).stdout
    # A token takes 80 layers x 2 heads x 256 values x 2 bytes on each GPU.
    assert "32.9 GiB of weights and about 35.8 GiB of KV cache on each GPU, for 229 req" in shown


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        *(("Llama-3.1-405B", 405.9), ("Qwen3-0.6B", 0.596), ("Mixtral-8x7B-v0.1", 46.7)),
        *(("DeepSeek-R1", 671), ("DeepSeek-V4-Flash", 284), ("DeepSeek-V4-Pro", 1600)),
        *(("Qwen3-235B-A22B-FP8", 235), ("Qwen3.5-397B-A17B", 397), ("gpt-oss-120b", 116.8)),
        *(("Kimi-K2.5", 1026), ("GLM-5", 744), ("MiniMax-M2.5", 229), ("gemma-4-26B-A4B", 25.2)),
        ("Nemotron-3-Super-120B-A12B-FP8", 120.6),
    ],
)
def test_parameters_match_the_published_counts(shared, name, billions):
    (file,) = (shared / "data/models").glob(f"*{name}.json")
    counted = read_architecture(json.loads(file.read_text())).parameters
    assert counted == pytest.approx(billions * 1e9, rel=0.025)


def test_the_corpus_fits(shared, tmp_path):
    recipes = list(load_recipes(str(shared / "corpus"), Site()))
    folders = {}
    for path in {recipe.spec.model.path for recipe in recipes}:
        for pattern, name in CORPUS_MODELS.items():
            if re.search(pattern, path.lower()):
                config = json.loads((shared / f"data/models/{name}.json").read_text())
                folders[path] = str(write_model(tmp_path / name, config))
    site = Site(model_paths=folders)
    fitter = Fitter(site)
    assert sum(bool(fitter.fit(r, parallelism.role_shapes(r))) for r in recipes) > 1050
    assert [str(one) for one in fit_findings(recipes, site) if one.severity == "error"] == []


def test_measured_deployments_fit_and_are_refused_on_too_few_gpus(shared, tmp_path):
    with (shared / "data/silicon/points.csv").open() as file:
        workers = {
            (*(row[key] for key in ("model", "gpu_type", "engine", "precision")), shape)
            for row in csv.DictReader(file)
            for shape in role_shapes(row)
        }
    tried = set()
    for name, gpu, engine, precision, shape in workers:
        file = config_file(shared / "data/models", name)
        config = json.loads(file.read_text())
        model = write_model(tmp_path / file.stem, config)
        setup = {"engine": engine, "gpu": gpu, "precision": precision}
        args = _parallel_flags(engine, shape)
        assert (
            True not in outcome(write_recipe(model, shape.gpus_per_worker, args, **setup)).values()
        )
        size = read_architecture(config).parameters * {"bf16": 2, "fp8": 1}.get(precision, 0.5)
        for gpus in (1, 2, 4):
            if size > gpus * find_gpu(gpu).memory_gib * 2**30 and (name, gpu, gpus) not in tried:
                tried.add((name, gpu, gpus))
                assert outcome(write_recipe(model, gpus, **setup))["weights-memory"]
    assert len(workers) > 150 and len(tried) > 25


def _parallel_flags(engine, shape):
    ranks, experts = shape.data_parallel, shape.expert_parallel
    if engine == "vllm":
        sizes = {"tensor_parallel_size": shape.gpus_per_worker // ranks}
        return sizes | {"data-parallel-size": ranks, "enable-expert-parallel": experts > 1}
    if engine == "sglang":
        return {"dp-size": ranks, "enable-dp-attention": ranks > 1, "ep-size": experts}
    return {"enable_attention_dp": ranks > 1, "moe_expert_parallel_size": experts}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SmolLM2", "openai-community/gpt2", "sliding windows"])
def test_the_kv_cache_is_the_one_that_vllm_logs(tmp_path, name):
    from huggingface_hub import hf_hub_download

    source = hf_hub_download(name, "config.json") if "/" in name else MODEL / "config.json"
    config = json.loads(Path(source).read_text())
    length = 1024
    if name == "sliding windows":
        config |= {"model_type": "gemma3_text", "architectures": ["Gemma3ForCausalLM"]}
        config |= {"hidden_activation": "gelu_pytorch_tanh", "head_dim": 64}
        config |= {"sliding_window": 4096, "max_position_embeddings": 32768}
        length = 32768
    model = write_model(tmp_path / "model", config)
    args = {"kv-cache-memory-bytes": 2**31, "max-model-len": length}
    options = {key.replace("-", "_"): value for key, value in args.items()}
    options |= {"load_format": "dummy", "skip_tokenizer_init": True, "enforce_eager": True}
    options |= {"max_num_batched_tokens": 128, "max_num_seqs": 4, "dtype": "bfloat16"}
    done = subprocess.run(
        [
            installed(ENVS / "vllm-cpu/bin/python"),
            "-c",
            f"import vllm; vllm.LLM({str(model)!r}, **{options})",
        ],
        env=os.environ
        | {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_CPU_OMP_THREADS_BIND": "nobind"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    logged = re.search(r"Maximum concurrency for [\d,]+ tokens per request: ([\d.]+)x", done.stdout)
    assert logged, done.stdout[-3000:]
    (recipe,) = load_recipes(str(write_recipe(model, 1, args, gpu="cpu")), Site())
    fit = Fitter(Site()).fit(recipe, parallelism.role_shapes(recipe))["agg"]
    estimate = fit.kv_cache / fit.request_bytes(length)
    print(f"{name}: vLLM holds {logged[1]} requests, and the estimate is {estimate:.2f}")
    assert estimate == pytest.approx(float(logged[1]), rel=0.1)
