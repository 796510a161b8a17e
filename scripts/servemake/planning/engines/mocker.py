"""Plans Dynamo's mocker, which is the real runtime around an engine that computes nothing."""

from servemake.planning.context import Invocation, PlanContext
from servemake.planning.engines.base import Engine, disaggregation_mode
from servemake.planning.flags import dashed, engine_arguments
from servemake.planning.placement.ranks import Rank
from servemake.recipes.schema import v2

_ALWAYS = (
    "engine_type",
    "speedup_ratio",
    "data_parallel_size",
    "num_gpu_blocks_override",
    "max_num_seqs",
    "max_num_batched_tokens",
)
_OFF_DEFAULT = (
    "decode_speedup_ratio",
    "block_size",
    "num_workers",
    "startup_time",
    "kv_transfer_bandwidth",
    "kv_cache_dtype",
    "enable_prefix_caching",
    "enable_chunked_prefill",
    "preemption_mode",
)


class Mocker(Engine):
    options = (*_ALWAYS, *_OFF_DEFAULT)

    def launch(self, context: PlanContext, rank: Rank) -> Invocation:
        role = rank.worker.role
        engine, defaults = context.recipe.engine_of(role), v2.EngineOptions()
        argv = ["python3", "-m", "dynamo.mocker", "--model-path", context.model_argument]
        argv += disaggregation_mode(rank)
        argv += ["--bootstrap-ports", str(rank.bootstrap_port)] if role == "prefill" else []
        for key in self.options:
            value = getattr(engine, key)
            if key in _ALWAYS or value != getattr(defaults, key):
                argv += (
                    [f"--no-{dashed(key)}"] if value is False else engine_arguments({key: value})
                )
        return Invocation([*argv, *engine_arguments(context.recipe.roles[role].args)])
