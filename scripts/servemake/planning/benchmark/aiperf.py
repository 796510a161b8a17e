"""Plans runs of aiperf, one for each concurrency."""

import msgspec

from servemake.formats.points import Aiperf
from servemake.planning.context import PlanContext
from servemake.planning.flags import dashed

KEYS = ("concurrencies", "trace_file", "aiperf_args", "env")
_DEFAULTS = {
    "endpoint-type": "chat",
    "streaming": True,
    "use-server-token-count": True,
    "no-gpu-telemetry": True,
    "no-server-metrics": True,
    "ui": "simple",
}
_OURS = {
    "concurrency": "Write `benchmark.concurrencies`.",
    "input-file": "Write `benchmark.trace_file`, so that an edit makes the points stale.",
    "api-key": "Give it in SERVEMAKE_API_KEY.",
    **dict.fromkeys(("url", "model", "model-names"), "It comes from the deployment."),
    **dict.fromkeys(("artifact-dir", "output-artifact-dir"), "The job's folder holds the files."),
}


def aiperf_points(context: PlanContext) -> tuple[Aiperf, ...]:
    recipe, benchmark = context.recipe, context.spec.benchmark
    given = {dashed(key).lstrip("-"): value for key, value in benchmark.aiperf_args.items()}
    for key in given.keys() & _OURS.keys():
        raise recipe.error(
            f"aiperf's `{key}` is set here. {_OURS[key]}", "benchmark", "aiperf_args"
        )
    for key in ("aiperf_package", "container_image"):
        if getattr(benchmark, key):
            cause = f"`{key}` cannot choose aiperf. Name its environment in SERVEMAKE_AIPERF."
            raise recipe.error(cause, "benchmark", key)
    if not recipe.concurrencies:
        raise recipe.error("aiperf needs `benchmark.concurrencies`.", "benchmark", "concurrencies")
    defaults = {key: value for key, value in _DEFAULTS.items() if key[3:] not in given}
    arguments = [word for pair in sorted((defaults | given).items()) for word in _words(*pair)]
    env = {f"env {name}": value for name, value in benchmark.env.items()}
    return tuple(
        Aiperf(
            benchmark_type="aiperf",
            settings={"concurrency": str(level)} | env,
            arguments=tuple(arguments),
            trace=recipe.dataset and str(recipe.dataset.path),
            data_digest=recipe.dataset and recipe.dataset.digest,
        )
        for level in dict.fromkeys(recipe.concurrencies)
    )


def _words(key: str, value: object) -> list[str]:
    if value is None or isinstance(value, bool):
        return [f"--{key}"] if value else []
    values = value if isinstance(value, list) else [value]
    texts = (msgspec.json.encode(v).decode() if isinstance(v, dict) else str(v) for v in values)
    return [f"--{key}", *texts]
