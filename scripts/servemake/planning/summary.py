"""A job to its Deployment: topology, shapes, and the switches that fake work."""

from pathlib import PurePosixPath

from servemake.planning.deployment import Deployment, RoleShape, Slot
from servemake.planning.engines import ENGINES
from servemake.planning.job import SIMULATOR_IMAGE, Job
from servemake.planning.placement import gpus_per_worker
from servemake.planning.settings import deployment_settings
from servemake.recipes.recipe import Recipe

# Setting, and the values with which it does not fake anything.
_FAKING = {
    "env VLLM_MOE_ROUTING_SIMULATION_STRATEGY": ("",),
    "env SGLANG_SIMULATE_ACC_LEN": ("", "0", "-1"),
    "env TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS": ("", "0"),
    "env ENABLE_PERFECT_ROUTER": ("", "0"),
}
_FAKING_VALUES = {
    "speculative-config": '"synthetic"',
    "load-format": "dummy",
    "load_format": "dummy",
    "disaggregation-transfer-backend": "fake",
    "ep-dispatch-algorithm": "fake",
    "kv-transfer-config": "DecodeBenchConnector",
}


def describe(job: Job) -> Deployment:
    spec, engine = job.spec, ENGINES[job.recipe.engine.type]
    shapes, settings = role_shapes(job.recipe), deployment_settings(job)
    methods = [engine.speculative(role.args) for role in job.recipe.roles.values()]
    return Deployment(
        settings=settings,
        topology=topology(shapes),
        model=spec.identity.model.repo or _public_name(spec.model.path.removeprefix("hf:")),
        precision=spec.model.precision,
        gpu_type=spec.resources.gpu_type,
        engine=job.recipe.engine.type,
        frontend=spec.frontend.type,
        image=_public_name(job.image() or spec.model.container),
        nodes=job.placement.nodes,
        gpus_per_node=spec.resources.gpus_per_node,
        roles=shapes,
        slots=tuple(
            Slot(node_index=node, role=worker.role, worker_index=worker.index, gpus=worker.gpus)
            for worker in job.placement.workers
            for node in worker.nodes
        ),
        speculative=next(filter(None, reversed(methods)), None),
        faked_work=_faked_work(settings),
        simulated=spec.model.container == SIMULATOR_IMAGE,
    )


def role_shapes(recipe: Recipe) -> tuple[RoleShape, ...]:
    return tuple(
        ENGINES[recipe.engine.type].shape(
            RoleShape(
                name=name, workers=role.workers, gpus_per_worker=gpus_per_worker(recipe, name)
            ),
            role.args,
        )
        for name, role in recipe.roles.items()
    )


def topology(shapes: tuple[RoleShape, ...]) -> str:
    """Such as 7p1d-dep8-dep16, agg-tp4 or agg-2xtp4."""
    if shapes[0].name == "agg":
        count = f"{shapes[0].workers}x" if shapes[0].workers > 1 else ""
        return f"agg-{count}{_parallelism(shapes[0])}"
    counts = "".join(f"{shape.workers}{shape.name[0]}" for shape in shapes)
    return "-".join([counts, *map(_parallelism, shapes)])


def _parallelism(shape: RoleShape) -> str:
    tensor, data = shape.tensor_parallel, shape.data_parallel
    experts = "ep" if shape.expert_parallel > 1 else "p"
    if data == 1:
        label = f"t{experts}{tensor}"
    else:
        per_replica = tensor // data if shape.dp_attention else tensor
        label = f"d{experts}{data}" + (f"tp{per_replica}" if per_replica > 1 else "")
    return label + (f"pp{shape.pipeline_parallel}" if shape.pipeline_parallel > 1 else "")


def _public_name(reference: str) -> str:
    return PurePosixPath(reference).name if reference.startswith(("/", "~", "$")) else reference


def _faked_work(settings: dict[str, str]) -> tuple[str, ...]:
    found = ["mocker engine"] if settings["engine"] == "mocker" else []
    for key, value in settings.items():
        name = key if key.startswith("env ") else key.partition(" ")[2]
        if name in _FAKING and value not in _FAKING[name]:
            found.append(f"{name.removeprefix('env ')}={value}")
        elif name in _FAKING_VALUES and _FAKING_VALUES[name] in value:
            found.append(f"{name}: {_FAKING_VALUES[name].strip(chr(34))}")
    return tuple(dict.fromkeys(found))
