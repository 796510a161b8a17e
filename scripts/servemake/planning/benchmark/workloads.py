"""Turns `benchmark` into points: load that our client sends, or an external harness's run."""

import math
from typing import Any, NamedTuple

from msgspec.structs import replace

from servemake.errors import suggestion
from servemake.formats.points import Command, Load, Point, Search, longest_input
from servemake.planning import symbols
from servemake.planning.benchmark import accuracy, harnesses
from servemake.planning.benchmark.aiperf import aiperf_points
from servemake.planning.benchmark.profiling import profile_point
from servemake.planning.context import PlanContext
from servemake.planning.engines.script import CHECKOUT
from servemake.planning.plan import Listener, Mount, Process, Worker
from servemake.recipes.schema.benchmark import LOAD_TYPES, Benchmark
from servemake.recipes.schema.goals import SearchGoal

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
    "trace_block_tokens",
    "trace_time_unit",
    "trace_lengths",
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


class PlannedWorkload(NamedTuple):
    points: tuple[Point, ...] = ()
    client: Process | None = None
    mounts: tuple[Mount, ...] = ()


def plan_workload(
    context: PlanContext, endpoint: Listener, workers: list[Worker], processes: list[Process]
) -> PlannedWorkload:
    benchmark, checks = context.spec.benchmark, accuracy.own_points(context.recipe)
    known = (*LOAD_TYPES, "manual", "needle", "aiperf", "inferencex", *harnesses.HARNESSES)
    if benchmark.type not in known:
        cause = (
            f"the benchmark `{benchmark.type}` is not known. {suggestion(benchmark.type, known)}"
        )
        raise context.recipe.error(cause, "benchmark", "type")
    if benchmark.type == "inferencex":
        return _own_script(context, processes, checks)
    is_load = benchmark.type in LOAD_TYPES
    if context.spec.profiling.type != "none" and benchmark.type != "manual":
        loads = load_points(context, context.recipe.concurrencies or (1,)) if is_load else ()
        return PlannedWorkload((profile_point(context, workers, loads),))
    if is_load:
        if benchmark.search:
            return PlannedWorkload((*search_points(context), *checks))
        return PlannedWorkload((*load_points(context, context.recipe.concurrencies), *checks))
    if benchmark.type == "aiperf":
        return PlannedWorkload((*aiperf_points(context), *checks))
    if harnesses.is_external(benchmark):
        point, client = harnesses.plan_harness(context, endpoint, workers)
        return PlannedWorkload((point, *checks), client, harnesses.script_mounts(context))
    return PlannedWorkload(checks)


def _own_script(
    context: PlanContext, processes: list[Process], checks: tuple[Point, ...]
) -> PlannedWorkload:
    """The worker's command is the harness too. It starts a server for each concurrency."""
    benchmark = context.spec.benchmark
    if context.recipe.engine.type != "script" or checks or context.spec.profiling.type != "none":
        cause = "the benchmark `inferencex` needs the engine `script`, and no accuracy or profile."
        raise context.recipe.error(cause, "benchmark", "type")
    worker = next(process for process in processes if process.kind == "worker")
    settings = {f"env {name}": value for name, value in benchmark.env.items()}
    return PlannedWorkload(
        tuple(
            Command(benchmark_type="inferencex", settings=settings | {"concurrency": str(level)})
            for level in dict.fromkeys(context.recipe.concurrencies)
        ),
        replace(worker, name="client", kind="client", env=worker.env | benchmark.env),
        (
            Mount(host=str(benchmark.checkout), container=CHECKOUT, read_only=True),
            Mount(host=symbols.HOST_LOG_DIR, container="/workspace"),
        ),
    )


def is_closed_loop(benchmark: Benchmark) -> bool:
    return math.isinf(float(benchmark.req_rate)) and not benchmark.trace_speed


def search_points(context: PlanContext) -> list[Search]:
    """The search's SLO is added later from the config, which the planner does not see."""
    benchmark = context.spec.benchmark
    asked = benchmark.search if isinstance(benchmark.search, SearchGoal) else SearchGoal()
    if not is_closed_loop(benchmark):
        cause = "a search sends a closed loop, so it takes no `req_rate` or `trace_speed`."
        raise context.recipe.error(cause, "benchmark", "search")
    per_slot = {"requests": benchmark.num_prompts_mult, "warmup": benchmark.num_warmup_mult}
    if asked.goal == "length":
        lowest, highest = _length_bounds(context, asked)
        loads = load_points(context, context.recipe.concurrencies, (lowest,))
    else:
        lowest, highest = asked.min_concurrency, asked.max_concurrency
        loads = load_points(context, (1,))
    return [
        Search(
            load=replace(load, **per_slot),
            goal=asked.goal,
            tolerance=asked.tolerance,
            lowest=lowest,
            highest=highest,
            min_requests=benchmark.min_prompts,
            fixed_warmup=benchmark.num_warmups,
            repeats=benchmark.repeats,
        )
        for load in loads
        if not load.repeat
    ]


def _length_bounds(context: PlanContext, asked: SearchGoal) -> tuple[int, int]:
    """The job lowers the upper bound further, to the context that the running server has."""
    recipe, benchmark = context.recipe, context.spec.benchmark
    if recipe.dataset or benchmark.dataset_name == "custom":
        cause = "a search for the longest input takes no file of prompts."
        raise recipe.error(cause, "benchmark", "search")
    if context.spec.tune:
        raise recipe.error("`tune` chooses a concurrency, not an input length.", "tune")
    if benchmark.prefix_tokens >= asked.min_isl * benchmark.random_range_ratio > 0:
        cause = "`prefix_tokens` does not fit the shortest input. Raise the search's `min_isl`."
        raise recipe.error(cause, "benchmark", "prefix_tokens")
    tokens = accuracy.context_length(recipe)
    room = longest_input(tokens, benchmark.osl or 0, benchmark.turns) if tokens else asked.max_isl
    if room < asked.min_isl:
        cause = f"a context of {tokens} has no room for `osl` and `min_isl: {asked.min_isl}`."
        raise recipe.error(cause, "benchmark", "search")
    return asked.min_isl, min(asked.max_isl, room)


def load_points(
    context: PlanContext, levels: tuple[int, ...], lengths: tuple[int, ...] = ()
) -> tuple[Load, ...]:
    """`lengths` takes the place of the recipe's `isl`."""
    load, dataset = context.spec.benchmark, context.recipe.dataset
    rate, is_custom = float(load.req_rate), load.dataset_name == "custom"
    sizes = ["osl"] if lengths else ["isl", "osl"]
    needed = ["dataset_path"] if is_custom else [] if dataset else sizes
    for key in needed if levels else (*needed, "concurrencies"):
        if not getattr(load, key):
            raise context.recipe.error(f"{load.type} needs `benchmark.{key}`.", "benchmark", key)
    shared: dict[str, Any] = {key: getattr(load, key) for key in _PASSED_ON}
    if load.burstiness != 1 and load.arrivals == "poisson":
        shared["arrivals"] = "gamma"
    if dataset:
        shared |= {"dataset" if is_custom else "trace": str(dataset.path)}
        shared |= {"data_digest": dataset.digest}
    return tuple(
        Load(
            isl=isl,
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
        for isl in ([0] if dataset else lengths or load.input_lengths)
        for level in dict.fromkeys(levels)
    )
