"""`benchmark` to points: load that our client sends, or a run of an external harness."""

import math
from typing import NamedTuple

from servemake.errors import suggestion
from servemake.planning import harnesses
from servemake.planning.job import Job
from servemake.planning.plan import Listener, Mount, Process, Worker
from servemake.planning.points import Load, Point

LOAD_TYPES = ("sa-bench", "sglang-bench")
LOAD_KEYS = (
    "isl",
    "osl",
    "concurrencies",
    "req_rate",
    "random_range_ratio",
    "num_prompts_mult",
    "min_prompts",
    "num_warmup_mult",
    "num_warmups",
    "seed",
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
    load = job.spec.benchmark
    has_dataset, rate = load.dataset_name == "custom", float(load.req_rate)
    for key in ("concurrencies", *(("dataset_path",) if has_dataset else ("isl", "osl"))):
        if not getattr(load, key):
            raise job.recipe.error(f"{load.type} needs `benchmark.{key}`.", "benchmark", key)
    return tuple(
        Load(
            isl=load.isl or 0,
            osl=load.osl or 0,
            concurrency=concurrency,
            requests=max(concurrency * load.num_prompts_mult, load.min_prompts),
            warmup=(
                concurrency * load.num_warmup_mult if load.num_warmups is None else load.num_warmups
            ),
            range_ratio=load.random_range_ratio,
            seed=load.seed,
            rate=None if math.isinf(rate) else rate,
            chat_template=load.use_chat_template,
            custom_tokenizer=load.custom_tokenizer or load.tokenizer_mode,
            reuse_connections=load.reuse_http_connections,
            dataset=load.dataset_path if has_dataset else None,
        )
        for concurrency in dict.fromkeys(job.recipe.concurrencies)
    )
