"""Plays other tuners against the referee. Run it in a venv that has optuna and aiconfigurator.

python benchmarks/tuning_peers.py tpe SHARE
python benchmarks/tuning_peers.py aiconfigurator PICKS ESTIMATES.jsonl
python benchmarks/tuning_peers.py estimate POINTS.csv > ESTIMATES.jsonl
"""

import contextlib
import csv
import json
import logging
import sys
from collections import defaultdict
from pathlib import Path

KEY = (
    *("model", "gpu_type", "engine", "precision", "isl", "osl", "concurrency"),
    *("prefill_workers", "prefill_gpus", "prefill_ep", "prefill_dp_attention"),
    *("workers", "worker_gpus", "ep", "dp_attention"),
)
SYSTEMS = {name: f"{name}_sxm" for name in ("h100", "h200", "b200", "b300")}
# These are its names for each model's checkpoint at a precision.
CHECKPOINTS = {
    ("MiniMaxAI/MiniMax-M2.5", "fp4"): "nvidia/MiniMax-M2.5-NVFP4",
    ("Qwen/Qwen3.5-397B-A17B", "fp4"): "nvidia/Qwen3.5-397B-A17B-NVFP4",
    ("deepseek-ai/DeepSeek-R1", "fp4"): "nvidia/DeepSeek-V3.1-NVFP4",
    ("deepseek-ai/DeepSeek-V3", "fp4"): "nvidia/DeepSeek-V3.1-NVFP4",
    ("nvidia/DeepSeek-R1-NVFP4", "fp4"): "nvidia/DeepSeek-V3.1-NVFP4",
    ("meta-llama/Llama-3.1-70B", "fp8"): "nvidia/Llama-3.1-70B-Instruct-FP8",
    ("meta-llama/Llama-3.1-70B", "fp4"): "meta-llama/Meta-Llama-3.1-70B",
    ("nvidia/Llama-3.1-8B-Instruct-FP8", "fp8"): "meta-llama/Meta-Llama-3.1-8B",
    ("moonshotai/Kimi-K2.5", "fp4"): "nvidia/Kimi-K2.5-NVFP4",
    ("zhipuai/GLM-5", "fp8"): "zai-org/GLM-5-FP8",
    ("Qwen/Qwen3-32B", "fp8"): "Qwen/Qwen3-32B-FP8-Static-PerTensor",
}


def key_of(row) -> str:
    return " ".join(str(row[name]) for name in KEY)


def read_estimates(path: Path) -> dict[str, dict[str, float]]:
    lines = map(json.loads, path.read_text().splitlines())
    return {line["key"]: line for line in lines if "tpot_ms" in line}


def value(case, candidate, told) -> float:
    passes = told["ttft_ms"] <= case["ttft_limit_ms"] and told["tpot_ms"] <= case["tpot_limit_ms"]
    latency_ms = told["ttft_ms"] + told["tpot_ms"] * case["osl"]
    return 1000 * passes * candidate["concurrency"] / latency_ms / candidate["gpus"]


def measure(index: int | None):
    print(json.dumps({"measure": index}), flush=True)
    return None if index is None else json.loads(sys.stdin.readline())


def play_tpe(case, share: float) -> None:
    """It picks a deployment and a load until it has measured this share of the points."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    curves, told = defaultdict(list), {}
    for index, candidate in enumerate(case["candidates"]):
        curves[str({**candidate, "concurrency": 0})].append(index)
    sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=3)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    while len(told) < share * len(case["candidates"]) and len(study.trials) < 150:
        trial = study.ask()
        curve = curves[trial.suggest_categorical("deployment", list(curves))]
        index = curve[int(trial.suggest_float("load", 0, 0.999) * len(curve))]
        told[index] = told.get(index) or measure(index)
        excess = told[index]["tpot_ms"] / case["tpot_limit_ms"]
        study.tell(trial, value(case, case["candidates"][index], told[index]) or -excess)


def play_aiconfigurator(case, picks: int, estimates) -> None:
    """It measures the points that are predicted to be best, and then the fastest ones."""
    ranks = {
        index: (-value(case, candidate, told), told["tpot_ms"])
        for index, candidate in enumerate(case["candidates"])
        if (told := estimates.get(key_of(case | candidate)))
    }
    for index in sorted(sorted(ranks, key=ranks.get)[:picks]):
        measure(index)


def estimate(row) -> dict[str, float]:
    from aiconfigurator.cli.api import cli_estimate

    model = CHECKPOINTS.get((row["model"], row["precision"]), row["model"])
    is_dense = "Llama" in model or "Qwen3-32B" in model

    def worker(prefix: str, column: str, gpus: int) -> dict[str, int]:
        ranks = gpus if row[f"{column}dp_attention"] == "True" else 1
        experts = max(int(row[f"{column}ep"]), 1)
        sizes = {"tp_size": gpus // ranks, "attention_dp_size": ranks}
        sizes |= {} if is_dense else {"moe_ep_size": experts, "moe_tp_size": gpus // experts}
        return {prefix + name: size for name, size in sizes.items()}

    gpus, workers = int(row["worker_gpus"]), int(row["workers"])
    ranks = workers * (gpus if row["dp_attention"] == "True" else 1)
    batch = max(round(int(row["concurrency"]) / ranks), 1)
    options = worker("", "", gpus) | {"batch_size": batch}
    if prefills := int(row["prefill_workers"]):
        options = worker("prefill_", "prefill_", int(row["prefill_gpus"]))
        options |= worker("decode_", "", gpus) | {"mode": "disagg", "decode_batch_size": batch}
        options |= {"prefill_batch_size": 1, "prefill_num_workers": prefills}
        options |= {"decode_num_workers": workers}
    if "Meta-Llama" in model or (model.endswith("A17B") and row["precision"] == "fp8"):
        mode = {"fp4": "nvfp4", "fp8": "fp8"}[row["precision"]]
        options |= {"gemm_quant_mode": mode, "kvcache_quant_mode": "fp8"}
        options |= {} if is_dense else {"moe_quant_mode": mode}
    system = SYSTEMS.get(row["gpu_type"], row["gpu_type"])
    lengths = {"isl": int(row["isl"]), "osl": int(row["osl"])}
    result = cli_estimate(model, system, backend_name=row["engine"], **lengths, **options)
    return {"ttft_ms": float(result.ttft), "tpot_ms": float(result.tpot)}


def estimate_all(path: Path) -> None:
    logging.disable()
    with path.open(newline="") as file:
        rows = {key_of(row): row for row in csv.DictReader(file)}
    for key, row in rows.items():
        try:
            with contextlib.redirect_stdout(sys.stderr):
                found = estimate(row)
        except Exception as error:  # it refuses what its databases lack, in many ways
            found = {"error": str(error)[:200]}
        print(json.dumps({"key": key} | found), flush=True)


def main(mode: str, *arguments: str) -> None:
    if mode == "estimate":
        return estimate_all(Path(arguments[0]))
    estimates = read_estimates(Path(arguments[1])) if mode == "aiconfigurator" else {}
    while line := sys.stdin.readline():
        if mode == "tpe":
            play_tpe(json.loads(line), float(arguments[0]))
        else:
            play_aiconfigurator(json.loads(line), int(arguments[0]), estimates)
        measure(None)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
