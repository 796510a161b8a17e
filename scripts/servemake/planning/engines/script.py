"""Plans a single-node script of InferenceX, which starts its own server and its own client."""

from msgspec.structs import replace

from servemake.formats.deployment import RoleShape
from servemake.planning import symbols
from servemake.planning.context import Invocation, PlanContext
from servemake.planning.engines.base import Engine
from servemake.planning.flags import Flags
from servemake.planning.placement.ranks import Rank
from servemake.recipes.recipe import Recipe

CHECKOUT = "/inferencex"
# The scripts write into their checkout, at /workspace. So each run gets a copy of it, and what it
# leaves there moves to a folder of its own. The last argument only names the client's file, so
# that its content counts among the harness's scripts.
_RUN = f"""
checkout={CHECKOUT}; [[ -e $0 ]] || checkout=$1
if [[ /workspace -ef $LOG_DIR ]]; then cd /workspace; else cd "$LOG_DIR"; fi || exit
kept=$(mktemp -d "$PWD/concurrency-$CONC-XXXX") && chmod 775 "$kept" || exit
export RESULT_DIR=$kept/results INFMAX_CONTAINER_WORKSPACE=$PWD GITHUB_WORKSPACE=$PWD
before=$(ls -A)
for folder in benchmarks utils configs runners golden_al_distribution; do
    [[ -d $checkout/$folder ]] || continue
    cp -R "$checkout/$folder" "$SCRATCH_DIR" && ln -sfn "$SCRATCH_DIR/$folder" . || exit
done
bash "${{0#{CHECKOUT}/}}"
status=$?
find . -maxdepth 1 -type l -delete
for name in *; do grep -qxF -- "$name" <<<"$before" || mv -- "$name" "$kept"; done
exit "$status"
"""
_SIZES = {"TP": "tp", "EP_SIZE": "ep", "PP_SIZE": "pp", "DCP_SIZE": "dcp", "PCP_SIZE": "pcp"}


class OwnScript(Engine):
    numeric_flags = tuple(_SIZES.values())

    def launch(self, context: PlanContext, rank: Rank) -> Invocation:
        flags, checkout = context.recipe.flags_of("agg"), context.spec.benchmark.checkout
        if context.spec.benchmark.type != "inferencex" or not checkout or "script" not in flags:
            cause = "the engine `script` runs only the single-node items of a master config."
            raise context.recipe.error(cause, "engine", "type")
        env = {name: str(flags.get(key, 1)) for name, key in _SIZES.items()} | {
            "DP_ATTENTION": str(bool(flags.get("dp-attn"))).lower(),
            "FRAMEWORK": self.name(context.recipe),
            "SPEC_DECODING": self.speculative(flags) or "none",
            "GPU_COUNT": str(len(rank.gpus)),
            "PORT": str(context.http_port(rank)),
            "IMAGE": context.spec.model.container,
            "MODEL": context.model_argument,
        }
        if context.model_argument == symbols.MODEL_DIR:
            env["MODEL_PATH"] = symbols.MODEL_DIR
        client = f"{CHECKOUT}/utils/bench_serving/benchmark_serving.py"
        return Invocation(
            ["bash", "-c", _RUN, f"{CHECKOUT}/{flags['script']}", checkout, client], env
        )

    def name(self, recipe: Recipe) -> str:
        return str(recipe.flags_of("agg").get("framework", "script"))

    def shape(self, held: RoleShape, flags: Flags) -> RoleShape:
        tensor, has_dp = int(flags.get("tp", 1)), bool(flags.get("dp-attn"))
        return replace(
            held,
            tensor_parallel=tensor,
            data_parallel=tensor if has_dp else 1,
            dp_attention=has_dp,
            expert_parallel=int(flags.get("ep", 1)),
            pipeline_parallel=int(flags.get("pp", 1)),
        )

    def gpu_factors(self, shape: RoleShape) -> tuple[tuple[str, ...], ...]:
        return ("tp",), ("pp",), ("pcp",)

    def speculative(self, flags: Flags) -> str | None:
        return None if (method := flags.get("spec-decoding", "none")) == "none" else str(method)
