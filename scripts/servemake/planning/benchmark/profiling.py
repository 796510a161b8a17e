"""Adds a profiler to the workers, and plans the point that takes the traces."""

from collections.abc import Sequence

from msgspec.structs import replace

from servemake.formats.deployment import RoleName
from servemake.formats.points import Load, Profile
from servemake.planning import symbols
from servemake.planning.context import PlanContext
from servemake.planning.engines.sglang import DATA
from servemake.planning.flags import flag, joined
from servemake.planning.placement.ranks import Rank
from servemake.planning.plan import Worker
from servemake.recipes.recipe import Recipe
from servemake.recipes.schema.benchmark import ProfileWindow, Profiling

BY_STEP = ("torch", "nsys")
BY_TIME = ("nsys-time", "rocprofv3")
DEFAULT_STEPS = ProfileWindow(start_step=10, stop_step=20)
DEFAULT_LOAD = Load(isl=1024, osl=128, concurrency=4, requests=16, warmup=4)


def default_profiling(recipe: Recipe, asked: Profiling) -> Profiling:
    """Fills in the profiler and the steps that a recipe leaves open."""
    default = "nsys" if recipe.engine.type == "trtllm" else "torch"
    kind = default if asked.type == "none" else asked.type
    steps = DEFAULT_STEPS if kind in BY_STEP else None
    return replace(
        asked,
        type=kind,
        prefill=asked.prefill or (steps and ProfileWindow(start_step=0, stop_step=4)),
        decode=asked.decode or steps,
        aggregated=asked.aggregated or steps,
    )


def profile_point(
    context: PlanContext, workers: Sequence[Worker], loads: Sequence[Load]
) -> Profile:
    """The profiler is started once, so only the first load is traced."""
    profiling = context.spec.profiling
    load = loads[0] if loads else DEFAULT_LOAD
    if profiling.type in BY_TIME:
        end_s = (profiling.delay_secs or 0) + (profiling.duration_secs or 0)
        return Profile(load=load, profiler=profiling.type, ends_after_s=end_s)
    told = []
    for worker in workers:
        window = profiling.window(worker.role) or DEFAULT_STEPS
        if window.capture_scope == "all" or worker.index == window.worker_index:
            told.append((worker.role, worker.index, *window.steps))
    # TensorRT-LLM takes its steps from the environment.
    is_told = context.recipe.engine.type != "trtllm"
    return Profile(load=load, profiler=profiling.type, workers=tuple(told) if is_told else ())


def check_profiling(context: PlanContext) -> None:
    profiling, error = context.spec.profiling, context.recipe.error
    if profiling.type == "torch" and context.recipe.engine.type == "trtllm":
        raise error("TensorRT-LLM cannot be profiled with torch. Use nsys.", "profiling", "type")
    if profiling.type in BY_TIME and None in (profiling.delay_secs, profiling.duration_secs):
        cause = f"{profiling.type} needs `delay_secs` and `duration_secs`."
        raise error(cause, "profiling", "type")
    for name, role in context.recipe.roles.items() if profiling.type != "none" else ():
        window, block = profiling.window(name), "aggregated" if name == "agg" else name
        if window is None:
            if profiling.type in BY_STEP:
                cause = f"{profiling.type} needs steps for the {name} role."
                raise error(cause, "profiling", "type")
        elif profiling.type in BY_STEP and window.steps[1] < window.steps[0]:
            raise error("`stop_step` lies before `start_step`.", "profiling", block, "stop_step")
        elif window.capture_scope == "selected" and window.worker_index >= role.workers:
            cause = f"there is no {name} worker {window.worker_index}. They count from 0."
            raise error(cause, "profiling", block, "worker_index")


def _step_env(context: PlanContext, role: RoleName) -> dict[str, str]:
    window = context.spec.profiling.window(role)
    steps = {"START": window.start_step, "STOP": window.stop_step} if window else {}
    prefix = f"PROFILE_{role.upper()}"
    return {f"{prefix}_{edge}_STEP": str(step) for edge, step in steps.items() if step is not None}


def profiling_env(context: PlanContext, rank: Rank) -> dict[str, str]:
    profiling, role = context.spec.profiling, rank.worker.role
    if profiling.type == "none":
        return {}
    env = {"PROFILING_MODE": role, "PROFILE_TYPE": profiling.type, **_step_env(context, role)}
    if profiling.type == "torch":
        env["SGLANG_TORCH_PROFILER_DIR"] = f"{symbols.HOST_LOG_DIR}/profiles/{role}"
    elif profiling.type == "nsys-time":
        env["PROFILE_BENCHMARK_DURATION_SECS"] = str(profiling.benchmark_duration_secs)
    elif profiling.type == "rocprofv3":
        env |= {"MORI_ROCTX": "1", "MORI_ROCTX_TRANSFER": "1"}
    elif window := profiling.window(role):
        env["TLLM_PROFILE_START_STOP"] = joined(window.steps, "-")
        env["TLLM_LLMAPI_ENABLE_NVTX"] = "1"
    return env


def profiler_prefix(context: PlanContext, rank: Rank) -> list[str]:
    profiling, worker = context.spec.profiling, rank.worker
    if not _is_traced(context, rank):
        return []
    if profiling.type == "rocprofv3":
        return _rocprof(context, rank)
    by_step = ["-c", "cudaProfilerApi", "--capture-range-end", profiling.capture_range_end]
    by_time = ["--delay", str(profiling.delay_secs), "--duration", str(profiling.duration_secs)]
    by_step, by_time = (by_step, []) if profiling.type == "nsys" else ([], by_time)
    name = f"{symbols.hostname(rank.node)}_{worker.role}_w{worker.index}_profile"
    output = f"{_folder(rank)}/{name}"
    if context.recipe.engine.type == "trtllm":
        return [
            *("nsys", "profile", "-t", "cuda,nvtx,ucx", "--sample=none", "--cuda-graph-trace=node"),
            *(*by_step, *by_time, *profiling.extra_nsys_args),
            *("--kill", "none", "--wait", "all", "--force-overwrite", "true"),
            *("-o", f"{output}_rank%q{{SLURM_PROCID}}"),
        ]
    forks = profiling.trace_fork_before_exec
    forks = context.access == "dynamo" if forks is None else forks
    return [
        *("nsys", "profile", "-t", profiling.nsys_trace, "--cuda-graph-trace=node", *by_step),
        *("--force-overwrite", "true", *by_time, *profiling.extra_nsys_args),
        *(["--trace-fork-before-exec=true"] if forks else []),
        *("-o", f"{output}_gpu{joined(rank.gpus, '-')}"),
    ]


def profiler_preamble(context: PlanContext, rank: Rank) -> str:
    return f'mkdir -p "{_folder(rank)}"' if _is_traced(context, rank) else ""


def _rocprof(context: PlanContext, rank: Rank) -> list[str]:
    """rocprofv3 follows forks, and tracing every DP rank's kernels stalls their collective."""
    profiling, args = context.spec.profiling, context.recipe.flags_of(rank.worker.role)
    is_alone = len(rank.gpus) == 1 or str(flag(args, *DATA) or 1) == "1"
    kernels = is_alone if profiling.kernel_trace is None else profiling.kernel_trace
    return [
        *("rocprofv3", "-P", f"{profiling.delay_secs}:{profiling.duration_secs}:1"),
        *("--marker-trace", *(["--kernel-trace"] if kernels else [])),
        *("-f", "pftrace", "-d", _folder(rank), "--"),
    ]


def _folder(rank: Rank) -> str:
    return f"{symbols.LOG_DIR}/profiles/{rank.worker.role}"


def _is_traced(context: PlanContext, rank: Rank) -> bool:
    window = context.spec.profiling.window(rank.worker.role) or ProfileWindow()
    if context.spec.profiling.type in ("none", "torch"):
        return False
    if window.capture_scope == "selected":
        return (rank.worker.index, rank.node_rank) == (window.worker_index, window.worker_rank)
    return True
