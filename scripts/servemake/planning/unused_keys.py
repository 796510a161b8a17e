"""Finds the keys of a recipe that have no effect here, and gives the reason for each."""

from collections.abc import Iterable, Iterator

from servemake.planning.benchmark import accuracy, aiperf, harnesses, workloads
from servemake.planning.context import PlanContext
from servemake.planning.engines import ENGINES
from servemake.planning.engines.vllm_connectors import connector_of
from servemake.planning.environment import gpu_mask
from servemake.planning.flags import dashed
from servemake.planning.frontends import FRONTENDS
from servemake.planning.frontends.dynamo import dynamo_install
from servemake.planning.frontends.ingress import endpoint, frontend_listeners
from servemake.planning.placement.ranks import Rank
from servemake.planning.services import KINDS, kind_of
from servemake.recipes.recipe import UnusedKey
from servemake.recipes.schema.benchmark import LOAD_TYPES
from servemake.recipes.yaml.blocks import Key, find_value

_Found = Iterator[tuple[tuple[Key, ...], str]]

_NEVER_USED = {
    "enable_config_dump": "the configuration is always dumped",
    "lock": "only srt-slurm reads it",
    "output": "logs are kept with the results",
    "reporting": "nothing is uploaded",
    "post_eval": "only srt-slurm reads it",
    "host_setup": "nothing is run outside containers",
    "resources.het_jobs": "a deployment is one job",
    "identity.container": "the image is recorded as found",
    "identity.frameworks": "versions are not compared",
    "profiling.nsys_library_paths": "set LD_LIBRARY_PATH in `environment`",
    **dict.fromkeys(
        (
            f"telemetry.{key}"
            for key in (
                *("dcgm_exporter", "storage_subdir", "clock_sync_check", "cpu_power_exporter"),
                *("default_frequency", "collect_interval_ms"),
                *("cpu_power", "request_timeout_seconds", "collector_join_timeout_seconds"),
            )
        ),
        "GPU power is read from nvidia-smi or amd-smi, several times a second",
    ),
    **dict.fromkeys(
        (
            f"observability.{key}"
            for key in (
                *("scrape_metrics", "scrape_interval_seconds", "scrape_output"),
                *("build_dashboard", "tachometer", "nsys"),
            )
        ),
        "srt-slurm's collectors are not started",
    ),
}
_NEVER_USED_KEYS: list[tuple[tuple[Key, ...], str]] = [
    (tuple(key.split(".")), reason) for key, reason in _NEVER_USED.items()
]
_ASKS_NOTHING: tuple[object, ...] = (None, False, {}, [], {"enabled": False}, {"install": False})
_ON_BY_DEFAULT = (
    *("enable_prefix_caching", "enable_chunked_prefill", "read_mode"),
    "enable_config_dump",
)
_ALWAYS_READ = ("type", "keep_alive", "placement", "colocate_with_frontend", "accuracy", "external")
_NO_SERVICE_USES: list[tuple[tuple[str, ...], str]] = [
    (("metrics",), "only ports are watched"),
    (("readiness", "log"), "only ports are watched"),
    (("readiness", "timeout_seconds"), "`health_check` limits the whole start"),
]
_FRONTEND_PROCESS = ("args", "env", "container_image", "numa_bind", "placement")


def unused_keys(context: PlanContext) -> list[UnusedKey]:
    recipe = context.recipe
    found = [pair for pair in _NEVER_USED_KEYS if pair[0][0] in recipe.written]
    found += [*_engine(context), *_roles(context), *_frontend(context), *_benchmark(context)]
    own = [
        UnusedKey(".".join(map(str, keys)), reason, recipe.place(*keys))
        for keys, reason in dict.fromkeys(found)
        if _asks_something(keys[-1], find_value(recipe.written, *keys))
    ]
    return [*recipe.unused_keys, *own, *_services(context)]


def _asks_something(key: Key, value: object) -> bool:
    return value not in _ASKS_NOTHING or (value is False and key in _ON_BY_DEFAULT)


def _others(
    context: PlanContext, block: tuple[str, ...], read: Iterable[str], reason: str
) -> _Found:
    written, read = find_value(context.recipe.written, *block), set(read)
    keys = written if isinstance(written, dict) else ()
    return (((*block, key), reason) for key in keys if key not in read)


def _engine(context: PlanContext) -> _Found:
    kind, roles = context.recipe.engine.type, context.recipe.roles
    for block in (("engine",), *(("roles", name, "engine") for name in roles)):
        yield from _others(
            context, block, ("type", *ENGINES[kind].options), f"{kind} has no such option"
        )
        if kind == "vllm" and "moriio" not in (
            connector_of(context.recipe, name) for name in roles
        ):
            yield (*block, "read_mode"), "`connector` is not moriio"
        if kind == "vllm" and context.access == "dynamo":
            yield (*block, "vllm_serve_binary"), "Dynamo starts the engine"
        if kind == "trtllm" and context.access != "dynamo":
            for key in ("publish_metrics", "publish_events_and_metrics"):
                yield (*block, key), "the frontend is not Dynamo"


def _roles(context: PlanContext) -> _Found:
    kind = context.recipe.engine.type
    for name in context.recipe.written["roles"].keys() - context.recipe.roles.keys():
        yield ("roles", name), "it has no workers"
    for name, role in context.recipe.roles.items():
        leader = next(rank for rank in context.ranks if rank.worker.role == name)
        replaced = set(ENGINES[kind].replaced_flags(context, leader)) - {"served-model-name"}
        for key in role.args:
            if dashed(key) in replaced:
                yield ("roles", name, "args", key), "the planner sets it"
        yield from _variables(context, leader)
        if role.restart != "never":
            yield ("roles", name, "restart"), "a restarted worker would spoil the measurement"
        if kind not in ("sglang", "vllm") or (kind == "vllm" and context.access == "direct"):
            yield ("roles", name, "kv_events"), "nothing publishes them here"
    if ENGINES[kind].uses_mpi and not harnesses.is_external(context.spec.benchmark):
        yield ("srun_options",), "TensorRT-LLM's steps take only their role's srun_options"


def _variables(context: PlanContext, leader: Rank) -> _Found:
    role, shared = leader.worker.role, context.spec.environment
    own = context.recipe.roles[role].env
    if not own and not shared:
        return
    launch = ENGINES[context.recipe.engine.type].launch(context, leader)
    for name in own.keys() & shared.keys():
        if own[name] != shared[name]:
            yield ("roles", role, "env", name), "the top-level `environment` wins"
    for name in (*launch.env, *launch.unset_env, *gpu_mask(context, leader, launch)):
        for block in (("environment",), ("roles", role, "env")):
            yield (*block, name), "the planner decides it"


def _frontend(context: PlanContext) -> _Found:
    kind, listeners = context.spec.frontend.type, frontend_listeners(context)
    read = ["type", "enable_multiple_frontends", *FRONTENDS[kind].options]
    read += _FRONTEND_PROCESS if listeners else ()
    if listeners and listeners[0].port != endpoint(context).port:
        read += [
            key for key in context.recipe.written.get("frontend", ()) if key.startswith("nginx_")
        ]
        read.append("num_additional_frontends")
        if context.spec.frontend.placement.node.endswith("_decode"):
            yield ("frontend", "placement"), "several frontends run behind nginx on the head node"
    reason = f"a deployment with {len(listeners)} {kind} frontend process(es) does not use it"
    yield from _others(context, ("frontend",), read, reason)
    if context.access != "dynamo":
        yield ("dynamo",), "the frontend is not Dynamo"
    elif not context.spec.dynamo.install and not context.spec.dynamo.source.wheel:
        yield ("dynamo", "source"), "`install` is false"
    elif (install := dynamo_install(context)) and install.source != "version":
        yield ("dynamo", "source", "pypi"), f"Dynamo comes from its {install.source}"


def _benchmark(context: PlanContext) -> _Found:
    kind = context.spec.benchmark.type
    read = list(_ALWAYS_READ)
    if kind in LOAD_TYPES:
        read += workloads.LOAD_KEYS
        yield from _load(context)
    elif harnesses.is_external(context.spec.benchmark):
        read += [*harnesses.parameters(context), "env", "container_image"]
        read += ["concurrencies"] if "CONC_LIST" in context.spec.benchmark.env else []
        read += ["aiperf_args", "aiperf_package"] if kind in harnesses.AIPERF_TYPES else []
    elif kind == "aiperf":
        read += aiperf.KEYS
    elif kind == "inferencex":
        read += ["checkout", "concurrencies", "env"]
    elif kind in accuracy.EVAL_TYPES:
        read += accuracy.EVAL_KEYS
    yield from _others(context, ("benchmark",), read, f"{kind} does not read it here")
    if context.spec.profiling.type == "none":
        yield from _others(context, ("profiling",), ["type"], "`profiling.type` is none")


def _load(context: PlanContext) -> _Found:
    load = context.spec.benchmark
    if load.dataset_name == "custom":
        yield ("benchmark", "trace_file"), "the prompts come from `dataset_path`"
    else:
        yield ("benchmark", "dataset_path"), "`dataset_name` is not custom"
    if context.recipe.dataset:
        yield ("benchmark", "isl"), "the prompts come from a file"
    if not load.trace_file:
        yield ("benchmark", "trace_speed"), "there is no `trace_file`"
    if load.searches_length:
        yield ("benchmark", "isl"), "the search chooses it, from `min_isl` to `max_isl`"
    elif load.search:
        chooser = "`tune`" if context.spec.tune else "the search"
        yield ("benchmark", "concurrencies"), f"{chooser} chooses them"
    if load.num_warmups is not None:
        yield ("benchmark", "num_warmup_mult"), "`num_warmups` is set"
    yield ("benchmark", "external"), "servemake's client sends the load"
    if load.arrivals == "constant":
        yield ("benchmark", "burstiness"), "the arrivals are constant"


def _services(context: PlanContext) -> Iterator[UnusedKey]:
    for index, service in enumerate(context.spec.services):
        written, kind = context.recipe.written["services"][index], kind_of(service)
        found = [(keys, why) for keys, why in _NO_SERVICE_USES if find_value(written, *keys)]
        for key in find_value(written, "options") or ():
            if key not in KINDS[kind].options:
                found.append((("options", key), f"{kind} has no such option"))
        for keys, reason in found:
            place = context.recipe.place("services", index, *keys)
            yield UnusedKey(".".join(("services", service.name, *keys)), reason, place)
