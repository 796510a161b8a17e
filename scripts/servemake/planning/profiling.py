"""What `profiling` adds to workers and to an external client."""

from servemake.planning import symbols
from servemake.planning.flags import joined
from servemake.planning.job import Job
from servemake.planning.ranks import Rank
from servemake.recipes.spec import RoleName


def check_profiling(job: Job) -> None:
    profiling, error = job.spec.profiling, job.recipe.error
    if profiling.type == "torch" and job.recipe.engine.type == "trtllm":
        raise error("TensorRT-LLM cannot be profiled with torch. Use nsys.", "profiling", "type")
    if profiling.type == "nsys-time" and None in (profiling.delay_secs, profiling.duration_secs):
        raise error("nsys-time needs `delay_secs` and `duration_secs`.", "profiling", "type")
    for role in job.recipe.roles if profiling.type in ("torch", "nsys") else ():
        if profiling.window(role) is None:
            raise error(f"{profiling.type} needs steps for the {role} role.", "profiling", "type")


def step_env(job: Job, role: RoleName) -> dict[str, str]:
    window = job.spec.profiling.window(role)
    steps = {"START": window.start_step, "STOP": window.stop_step} if window else {}
    prefix = f"PROFILE_{role.upper()}"
    return {f"{prefix}_{edge}_STEP": str(step) for edge, step in steps.items() if step is not None}


def profiling_env(job: Job, rank: Rank) -> dict[str, str]:
    profiling, role = job.spec.profiling, rank.worker.role
    if profiling.type == "none":
        return {}
    env = {"PROFILING_MODE": role, "PROFILE_TYPE": profiling.type, **step_env(job, role)}
    if profiling.type == "torch":
        env["SGLANG_TORCH_PROFILER_DIR"] = f"{symbols.HOST_LOG_DIR}/profiles/{role}"
    elif profiling.type == "nsys-time":
        env["PROFILE_BENCHMARK_DURATION_SECS"] = str(profiling.benchmark_duration_secs)
    elif window := profiling.window(role):
        env["TLLM_PROFILE_START_STOP"] = f"{window.start_step}-{window.stop_step}"
        env["TLLM_LLMAPI_ENABLE_NVTX"] = "1"
    return env


def profiler_prefix(job: Job, rank: Rank) -> list[str]:
    profiling, worker = job.spec.profiling, rank.worker
    if not _is_traced(job, rank):
        return []
    by_step = ["-c", "cudaProfilerApi", "--capture-range-end", profiling.capture_range_end]
    by_time = ["--delay", str(profiling.delay_secs), "--duration", str(profiling.duration_secs)]
    by_step, by_time = (by_step, []) if profiling.type == "nsys" else ([], by_time)
    name = f"{symbols.hostname(rank.node)}_{worker.role}_w{worker.index}_profile"
    output = f"{_folder(rank)}/{name}"
    if job.recipe.engine.type == "trtllm":
        return [
            *("nsys", "profile", "-t", "cuda,nvtx,ucx", "--sample=none", "--cuda-graph-trace=node"),
            *(*by_step, *by_time, *profiling.extra_nsys_args),
            *("--kill", "none", "--wait", "all", "--force-overwrite", "true"),
            *("-o", f"{output}_rank%q{{SLURM_PROCID}}"),
        ]
    forks = profiling.trace_fork_before_exec
    forks = job.access == "dynamo" if forks is None else forks
    return [
        *("nsys", "profile", "-t", profiling.nsys_trace, "--cuda-graph-trace=node", *by_step),
        *("--force-overwrite", "true", *by_time, *profiling.extra_nsys_args),
        *(["--trace-fork-before-exec=true"] if forks else []),
        *("-o", f"{output}_gpu{joined(rank.gpus, '-')}"),
    ]


def profiler_preamble(job: Job, rank: Rank) -> str:
    return f'mkdir -p "{_folder(rank)}"' if _is_traced(job, rank) else ""


def _folder(rank: Rank) -> str:
    return f"{symbols.LOG_DIR}/profiles/{rank.worker.role}"


def _is_traced(job: Job, rank: Rank) -> bool:
    window = job.spec.profiling.window(rank.worker.role)
    if not job.spec.profiling.type.startswith("nsys"):
        return False
    if window and window.capture_scope == "selected":
        return (rank.worker.index, rank.node_rank) == (window.worker_index, window.worker_rank)
    return True
