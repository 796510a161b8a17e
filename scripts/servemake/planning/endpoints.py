"""Plans the measurement of a server that is already up."""

from servemake.formats.deployment import Deployment, RoleName
from servemake.planning.benchmark.workloads import plan_workload
from servemake.planning.context import PlanContext
from servemake.planning.identity.description import public_name
from servemake.planning.plan import Listener, Plan, ReadinessPlan
from servemake.recipes.schema.endpoint import EndpointSpec

_NOWHERE = Listener(node_index=0, port=0)  # the job reads the URL from its environment
_ANSWER_S = 600


def plan_endpoint(context: PlanContext, remote: EndpointSpec) -> Plan:
    spec = context.spec
    workload = plan_workload(context, _NOWHERE, [], [])
    if spec.benchmark.keep_alive:
        cause = "an endpoint stays up by itself, so `keep_alive` has no effect."
        raise context.recipe.error(cause, "benchmark", "keep_alive")
    if not workload.points or workload.client:
        cause = (
            f"the benchmark `{spec.benchmark.type}` needs a deployment that servemake launches. "
            "Give `benchmark.type: sa-bench`, or an accuracy check."
        )
        raise context.recipe.error(cause, "benchmark", "type")
    model = spec.identity.model.repo or spec.model.path.removeprefix("hf:")
    return Plan(
        deployment=describe_endpoint(spec.name, model, remote),
        processes=(),
        workers=(),
        endpoint=_NOWHERE,
        readiness=ReadinessPlan(
            protocol="workers", frontends=(), prefill=0, decode=0, timeout_s=_ANSWER_S
        ),
        served_model_name=remote.model,
        model_path=context.model_path,
        points=workload.points,
        trusts_remote_code=context.site.trust_remote_code,
        remote=remote,
    )


def describe_endpoint(name: str, model: str, remote: EndpointSpec) -> Deployment:
    """An endpoint is known by its name and its labels. Its URL is private, and may change."""
    gpus: dict[RoleName, int] = {"agg": remote.gpus} if remote.gpus else {}
    if remote.prefill_gpus and remote.decode_gpus:
        gpus = {"prefill": remote.prefill_gpus, "decode": remote.decode_gpus}
    settings = {
        "endpoint": name,
        "model": public_name(model),
        "served model": public_name(remote.model),
        "version": remote.version,
        "gpu type": remote.gpu_type.lower(),
        "engine": remote.engine.lower(),
        "precision": remote.precision,
        "topology": remote.topology,
        **{f"{role} gpus": str(count) for role, count in gpus.items()},
    }
    return Deployment(
        settings={key: value for key, value in sorted(settings.items()) if value},
        topology=remote.topology or "endpoint",
        model=public_name(model),
        precision=remote.precision,
        gpu_type=remote.gpu_type,
        engine=remote.engine.lower(),
        frontend="endpoint",
        image="",
        nodes=0,
        gpus_per_node=0,
        roles=(),
        slots=(),
        stated_gpus=gpus,
    )
