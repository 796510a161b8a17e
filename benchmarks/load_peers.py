"""How each load client is started, and where it reports its TTFT and TPOT."""

import json
import os
import sys
from dataclasses import dataclass
from pathlib import Path

ENVS = Path(__file__).resolve().parents[1] / ".envs"


@dataclass(frozen=True)
class Run:
    concurrency: int
    requests: int
    isl: int = 1024
    osl: int = 256
    itl_ms: float = 20
    options: str = ""  # for servemake alone
    model: str = "pacer"
    tokenizer: str | None = "gpt2"


@dataclass(frozen=True)
class Reported:
    ttft_p50_ms: float
    tpot_p50_ms: float
    tpot_p99_ms: float


def servemake(url, run):
    return [
        sys.executable,
        *f"""-m servemake load {url} --json --isl {run.isl} --osl {run.osl}
        --concurrency {run.concurrency} --requests {run.requests} {run.options}""".split(),
        *(["--tokenizer", run.tokenizer] if run.tokenizer else []),
    ]


def beside_pacers_count(reasons):
    """pacer has no tokenizer. It takes four bytes for a token, so its counts differ from ours."""
    return "; ".join(r for r in reasons if not r.startswith("the prompt lengths were off"))


def servemake_report(folder):
    row = json.loads((folder / "stdout").read_text())
    if reasons := beside_pacers_count((row["reason"] or "").split("; ")):
        print(f"servemake calls its point invalid: {reasons}", file=sys.stderr)
    return Reported(row["ttft_p50_ms"], row["tpot_p50_ms"], row["tpot_p99_ms"])


def bare(url, run):
    numbers = url.rpartition(":")[2], run.concurrency, run.requests, run.osl
    return [sys.executable, Path(__file__).with_name("bare_reader.py"), *map(str, numbers)]


def aiperf(url, run):
    return [
        ENVS / "aiperf/bin/aiperf",
        *f"""profile --model {run.model} --tokenizer {run.tokenizer} --url {url}
        --endpoint-type completions --streaming --concurrency {run.concurrency}
        --request-count {run.requests} --isl {run.isl} --isl-stddev 0 --osl {run.osl} --ui none
        --no-gpu-telemetry --no-server-metrics --artifact-dir .""".split(),
    ]


def aiperf_report(folder):
    result = json.loads(next(folder.rglob("profile_export_aiperf.json")).read_text())
    tpot = result["inter_token_latency"]
    return Reported(result["time_to_first_token"]["p50"], tpot["p50"], tpot["p99"])


def guidellm(url, run):
    return [
        ENVS / "guidellm/bin/guidellm",
        *f"""run
        --backend kind=openai_http,target={url},model={run.model},request_format=/v1/completions
        --profile kind=concurrent,streams={run.concurrency}
        --constraint kind=max_requests,count={run.requests}
        --tokenizer kind=huggingface_auto,model={run.tokenizer}
        --data kind=synthetic_text,prompt_tokens={run.isl},output_tokens={run.osl}
        --output kind=json,path=result.json --disable-console-interactive""".split(),
    ]


def guidellm_report(folder):
    metrics = json.loads((folder / "result.json").read_text())["benchmarks"][0]["metrics"]
    ttft = metrics["time_to_first_token_ms"]["successful"]
    tpot = metrics["inter_token_latency_ms"]["successful"]
    return Reported(ttft["median"], tpot["median"], tpot["percentiles"]["p99"])


def vllm(url, run):
    return [
        ENVS / "vllm-bench/bin/vllm",
        *f"""bench serve --base-url {url} --model {run.model} --tokenizer {run.tokenizer}
        --dataset-name random --random-input-len {run.isl} --random-output-len {run.osl}
        --max-concurrency {run.concurrency} --num-prompts {run.requests} --ignore-eos
        --temperature 0 --disable-tqdm --save-result --result-filename result.json""".split(),
    ]


def vllm_report(folder):
    result = json.loads((folder / "result.json").read_text())
    return Reported(result["median_ttft_ms"], result["median_tpot_ms"], result["p99_tpot_ms"])


def inferencex(url, run):
    """Its client runs from the checkout that INFMAX_WORKSPACE names, on aiperf's packages."""
    return [
        ENVS / "aiperf/bin/python",
        Path(os.environ["INFMAX_WORKSPACE"], "utils/bench_serving/benchmark_serving.py"),
        *f"""--backend vllm --base-url {url} --model {run.model} --tokenizer {run.tokenizer}
        --dataset-name random --random-input-len {run.isl} --random-output-len {run.osl}
        --random-range-ratio 1 --max-concurrency {run.concurrency} --num-prompts {run.requests}
        --ignore-eos --disable-tqdm --save-result --result-filename result.json""".split(),
    ]


CLIENTS = {
    "servemake": (servemake, servemake_report),
    "bare": (bare, lambda folder: None),
    "vllm": (vllm, vllm_report),
    "inferencex": (inferencex, vllm_report),
    "aiperf": (aiperf, aiperf_report),
    "guidellm": (guidellm, guidellm_report),
}
