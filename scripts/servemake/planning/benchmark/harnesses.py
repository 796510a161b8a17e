"""Plans an external harness, which is a recipe's own command or a script of srt-slurm."""

import msgspec

from servemake.formats.points import Command
from servemake.planning import symbols
from servemake.planning.benchmark.accuracy import EVAL_TYPES
from servemake.planning.context import PlanContext
from servemake.planning.environment import global_env
from servemake.planning.flags import frontend_arguments, joined
from servemake.planning.plan import Listener, Mount, Process, Worker
from servemake.recipes.schema.benchmark import Benchmark

SCRIPTS = "/srtctl-benchmarks"
REQUIRED = None

_THRESHOLDS = {"ttft_threshold_ms": 2000, "itl_threshold_ms": 25}
_SAMPLING = {"temperature": "", "top_p": "", "top_k": ""}
_GSM8K = {"num_examples": 1319, "max_tokens": 16384, "num_threads": 512, "num_shots": 5}

# Each script's arguments in order: a key of `benchmark` with its default, or a fact in capitals.
HARNESSES: dict[str, dict[str, object]] = {
    "custom": {"command": REQUIRED},
    "gsm8k": {"URL": "", **_GSM8K, **_SAMPLING},
    "gsm8k-bench": {"URL": "", **_GSM8K, **_SAMPLING},
    "gpqa": {"URL": "", "num_examples": 198, "max_tokens": 32768, "repeat": 8, "num_threads": 128},
    "mmlu": {"URL": "", "num_examples": 200, "max_tokens": 2048, "repeat": 8, "num_threads": 512},
    "longbenchv2": {
        "URL": "",
        "max_context_length": 128000,
        "num_threads": 16,
        "max_tokens": 16384,
        "num_examples": "",
        "categories": "",
    },
    "mooncake-router": {
        **{"URL": "", "NAME": "", "mooncake_workload": "conversation"},
        **{**_THRESHOLDS, "MODEL": ""},
    },
    "trace-replay": {
        **{"URL": "", "NAME": "", "trace_file": REQUIRED, "concurrencies": REQUIRED},
        **{**_THRESHOLDS, "MODEL": ""},
    },
    "router": {
        **{"URL": "", "isl": 14000, "osl": 200, "num_requests": 200, "concurrency": 20},
        "prefix_ratios": "0.1 0.3 0.5 0.7 0.9",
    },
    "lm-eval": {"URL": "", "WORKSPACE": ""},
}
_VLLM_GSM8K: dict[str, object] = {
    **{"HOST": "", "PORT": "", "NAME": "", "num_examples": 1319, "max_tokens": 256},
    **{"num_shots": 5, "temperature": 0.0, "repeat": 1},
}
AIPERF_TYPES = ("mooncake-router", "trace-replay")


def is_external(benchmark: Benchmark) -> bool:
    return benchmark.type in HARNESSES and (benchmark.external or benchmark.type not in EVAL_TYPES)


def parameters(context: PlanContext) -> dict[str, object]:
    kind = context.spec.benchmark.type
    is_vllm_gsm8k = kind.startswith("gsm8k") and context.recipe.engine.type == "vllm"
    return _VLLM_GSM8K if is_vllm_gsm8k else HARNESSES[kind]


def plan_harness(
    context: PlanContext, endpoint: Listener, workers: list[Worker]
) -> tuple[Command, Process]:
    benchmark = context.spec.benchmark
    host = symbols.address(endpoint.node_index)
    facts = {
        "URL": f"http://{host}:{endpoint.port}",
        "HOST": f"http://{host}",
        "PORT": str(endpoint.port),
        "NAME": context.served_model_name,
        "MODEL": context.model_argument,
        "WORKSPACE": "/infmax-workspace",
    }
    values = {
        key: facts.get(key) or _value(context, key, dflt)
        for key, dflt in parameters(context).items()
    }
    extra = frontend_arguments(benchmark.aiperf_args) if benchmark.type in AIPERF_TYPES else []
    client = Process(
        name="client",
        kind="client",
        role=benchmark.type,
        node_index=context.placement.client,
        argv=("bash", _script(context), *values.values(), *extra),
        env=_environment(context, endpoint, workers),
        image=context.image(benchmark.container_image),
        srun_options=context.spec.srun_options,
    )
    settings = {key: value for key, value in values.items() if key not in facts}
    settings |= {f"env {name}": value for name, value in benchmark.env.items()}
    for key in ("aiperf_args", "aiperf_package", "container_image"):
        if value := getattr(benchmark, key):
            settings[key] = msgspec.json.encode(value, order="sorted").decode()
    return Command(benchmark_type=benchmark.type, settings=settings), client


def script_mounts(context: PlanContext) -> tuple[Mount, ...]:
    if context.spec.benchmark.type == "custom" or not context.site.srtctl_root:
        return ()
    folder = f"{context.site.srtctl_root}/src/srtctl/benchmarks/scripts"
    return (Mount(host=folder, container=SCRIPTS, read_only=True),)


def frontend_label(context: PlanContext) -> str:
    """Returns the frontend's type as the recipe's layout spells it."""
    kind = context.spec.frontend.type
    return "sglang" if kind == "sglang-router" and context.spec.schema == 1 else kind


def _script(context: PlanContext) -> str:
    kind = context.spec.benchmark.type
    if kind.startswith("gsm8k"):
        engine = "vllm" if context.recipe.engine.type == "vllm" else "sglang"
        return f"{SCRIPTS}/gsm8k/{engine}-bench.sh"
    return "-lc" if kind == "custom" else f"{SCRIPTS}/{kind}/bench.sh"


def _value(context: PlanContext, key: str, default: object) -> str:
    benchmark = context.spec.benchmark
    value = (
        list(context.recipe.concurrencies) if key == "concurrencies" else getattr(benchmark, key)
    )
    if key == "isl" and len(benchmark.input_lengths) > 1:
        cause = f"{benchmark.type} takes one `isl`. Use `sweep` for several."
        raise context.recipe.error(cause, "benchmark", key)
    if value in (None, [], ""):
        if default is REQUIRED:
            raise context.recipe.error(
                f"{benchmark.type} needs `benchmark.{key}`.", "benchmark", key
            )
        return str(default)
    separator = " " if key == "prefix_ratios" else ","
    return joined(value, separator) if isinstance(value, list) else str(value)


def _environment(context: PlanContext, endpoint: Listener, workers: list[Worker]) -> dict[str, str]:
    benchmark = context.spec.benchmark
    env = {
        "SRTCTL_FRONTEND_TYPE": frontend_label(context),
        "SRT_FRONTEND_HOST": symbols.address(endpoint.node_index),
        "SRT_FRONTEND_PORT": str(endpoint.port),
        **global_env(context),
    }
    if benchmark.type == "custom":
        env |= _role_addresses(workers)
        sources = [worker.control for worker in workers if worker.control]
    elif benchmark.type in AIPERF_TYPES:
        env |= {"AIPERF_PACKAGE": benchmark.aiperf_package} if benchmark.aiperf_package else {}
        sources = [listener for worker in workers for listener in worker.metrics]
    else:
        return env | benchmark.env
    urls = (f"http://{_address(source)}/metrics" for source in sources + _kvbm_metrics(context))
    return env | {"AIPERF_SERVER_METRICS_URLS": joined(dict.fromkeys(urls))} | benchmark.env


def _kvbm_metrics(context: PlanContext) -> list[Listener]:
    listeners = []
    for worker in context.placement.workers:
        port = context.recipe.roles[worker.role].env.get("DYN_KVBM_METRICS_PORT", "")
        if worker.role != "decode" and port.isdecimal():
            listeners.append(Listener(node_index=worker.leader, port=int(port)))
    return listeners


def _role_addresses(workers: list[Worker]) -> dict[str, str]:
    env = {}
    for role in dict.fromkeys(worker.role for worker in workers):
        controls = [w.control for w in workers if w.role == role and w.control]
        hosts = (symbols.address(control.node_index) for control in controls)
        env[f"SRT_{role.upper()}_IPS"] = joined(hosts)
        env[f"SRT_{role.upper()}_ENDPOINTS"] = joined(map(_address, controls))
    return env


def _address(listener: Listener) -> str:
    return f"{symbols.address(listener.node_index)}:{listener.port}"
