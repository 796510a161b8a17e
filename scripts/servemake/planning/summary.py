"""A job to its Deployment, with the switches that fake work."""

from pathlib import PurePosixPath

from servemake.planning.deployment import Deployment, Slot
from servemake.planning.engines import ENGINES
from servemake.planning.job import SIMULATOR_IMAGE, Job
from servemake.planning.settings import deployment_settings
from servemake.planning.shapes import role_shapes, topology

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
