"""`benchmark` to points: load that our client sends, or a run of an external harness."""

import math
from typing import Any, NamedTuple

from servemake.errors import suggestion
from servemake.planning import harnesses
from servemake.planning.job import Job
from servemake.planning.plan import Listener, Mount, Process, Worker
from servemake.planning.points import Load, Point

LOAD_TYPES = ("sa-bench", "sglang-bench")
WARMUP_RATE = 250.0  # requests/s, as in sa-bench

_PASSED_ON = (
    "seed",
    "arrivals",
    "burstiness",
    "open_loop",
    "chat_endpoint",
    "ignore_eos",
    "prefix_tokens",
    "turns",
    "repeat_prompts",
    "trace_speed",
)
LOAD_KEYS = (
    *_PASSED_ON,
    "repeats",
    "trace_file",
    "isl",
    "osl",
    "concurrencies",
    "req_rate",
    "random_range_ratio",
    "num_prompts_mult",
    "min_prompts",
    "num_warmup_mult",
    "num_warmups",
    "use_chat_template",
    "custom_tokenizer",
    "tokenizer_mode",
    "dataset_name",
    "dataset_path",
    "reuse_http_connections",
)


class Workload(NamedTuple):
    points: tuple[Point, ...] = ()
    client: Process | None = None
    mounts: tuple[Mount, ...] = ()


def plan_workload(job: Job, endpoint: Listener, workers: list[Worker]) -> Workload:
    kind = job.spec.benchmark.type
    if kind == "manual":
        return Workload()
    if kind in LOAD_TYPES:
        return Workload(load_points(job))
    if kind in harnesses.HARNESSES:
        point, client = harnesses.plan_harness(job, endpoint, workers)
        return Workload((point,), client, harnesses.script_mounts(job))
    hint = suggestion(kind, (*LOAD_TYPES, "manual", *harnesses.HARNESSES))
    raise job.recipe.error(f"the benchmark `{kind}` is not known. {hint}", "benchmark", "type")


def load_points(job: Job) -> tuple[Load, ...]:
    load, dataset, rate = job.spec.benchmark, job.recipe.dataset, float(job.spec.benchmark.req_rate)
    is_custom = load.dataset_name == "custom"
    needed = ["dataset_path"] if is_custom else [] if dataset else ["isl", "osl"]
    for key in (*needed, "concurrencies"):
        if not getattr(load, key):
            raise job.recipe.error(f"{load.type} needs `benchmark.{key}`.", "benchmark", key)
    shared: dict[str, Any] = {key: getattr(load, key) for key in _PASSED_ON}
    if dataset:
        shared |= {"dataset" if is_custom else "trace": str(dataset.path)}
        shared |= {"data_digest": dataset.digest}
    return tuple(
        Load(
            isl=0 if dataset else load.isl or 0,
            osl=0 if dataset else load.osl or 0,
            concurrency=level,
            requests=max(level * load.num_prompts_mult, load.min_prompts),
            warmup=level * load.num_warmup_mult if load.num_warmups is None else load.num_warmups,
            warmup_rate=WARMUP_RATE,
            range_ratio=load.random_range_ratio,
            rate=None if math.isinf(rate) else rate,
            chat_template=load.use_chat_template,
            custom_tokenizer=load.custom_tokenizer or load.tokenizer_mode,
            reuse_connections=load.reuse_http_connections,
            repeat=repeat,
            **shared,
        )
        for repeat in range(load.repeats)
        for level in dict.fromkeys(job.recipe.concurrencies)
    )
