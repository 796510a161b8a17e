"""`benchmark` to points: load that our client sends, or a run of an external harness."""

import math
from typing import Any, NamedTuple

from msgspec.structs import replace

from servemake.errors import suggestion
from servemake.planning import accuracy, harnesses
from servemake.planning.job import Job
from servemake.planning.plan import Listener, Mount, Process, Worker
from servemake.planning.points import Load, Point, Search
from servemake.planning.profiling import profile_point
from servemake.recipes.goals import SearchGoal
from servemake.recipes.workload import LOAD_TYPES, Benchmark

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
    "search",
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
    benchmark, checks = job.spec.benchmark, accuracy.own_points(job.recipe)
    known = (*LOAD_TYPES, "manual", "needle", *harnesses.HARNESSES)
    if benchmark.type not in known:
        cause = (
            f"the benchmark `{benchmark.type}` is not known. {suggestion(benchmark.type, known)}"
        )
        raise job.recipe.error(cause, "benchmark", "type")
    is_load = benchmark.type in LOAD_TYPES
    if job.spec.profiling.type != "none" and benchmark.type != "manual":
        loads = load_points(job, job.recipe.concurrencies or (1,)) if is_load else ()
        return Workload((profile_point(job, workers, loads),))
    if is_load:
        loads = () if benchmark.search else load_points(job, job.recipe.concurrencies)
        return Workload((*(loads or [search_point(job)]), *checks))
    if harnesses.is_external(benchmark):
        point, client = harnesses.plan_harness(job, endpoint, workers)
        return Workload((point, *checks), client, harnesses.script_mounts(job))
    return Workload(checks)


def is_closed_loop(benchmark: Benchmark) -> bool:
    return math.isinf(float(benchmark.req_rate)) and not benchmark.trace_speed


def search_point(job: Job) -> Search:
    """Its SLO comes from the config, which the planner does not see."""
    benchmark = job.spec.benchmark
    asked = benchmark.search if isinstance(benchmark.search, SearchGoal) else SearchGoal()
    if not is_closed_loop(benchmark):
        cause = "a search varies the concurrency, so it takes no `req_rate` or `trace_speed`."
        raise job.recipe.error(cause, "benchmark", "search")
    per_slot = {"requests": benchmark.num_prompts_mult, "warmup": benchmark.num_warmup_mult}
    return Search(
        load=replace(load_points(job, (1,))[0], **per_slot),
        goal=asked.goal,
        tolerance=asked.tolerance,
        lowest=asked.min_concurrency,
        highest=asked.max_concurrency,
        min_requests=benchmark.min_prompts,
        fixed_warmup=benchmark.num_warmups,
        repeats=benchmark.repeats,
    )


def load_points(job: Job, levels: tuple[int, ...]) -> tuple[Load, ...]:
    load, dataset, rate = job.spec.benchmark, job.recipe.dataset, float(job.spec.benchmark.req_rate)
    is_custom = load.dataset_name == "custom"
    needed = ["dataset_path"] if is_custom else [] if dataset else ["isl", "osl"]
    for key in needed if levels else (*needed, "concurrencies"):
        if not getattr(load, key):
            raise job.recipe.error(f"{load.type} needs `benchmark.{key}`.", "benchmark", key)
    shared: dict[str, Any] = {key: getattr(load, key) for key in _PASSED_ON}
    if load.burstiness != 1 and load.arrivals == "poisson":
        shared["arrivals"] = "gamma"
    if dataset:
        shared |= {"dataset" if is_custom else "trace": str(dataset.path)}
        shared |= {"data_digest": dataset.digest}
    return tuple(
        Load(
            isl=0 if dataset else load.isl or 0,
            osl=0 if dataset and not is_custom else load.osl or 0,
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
        for level in dict.fromkeys(levels)
    )
