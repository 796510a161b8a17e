"""A job to its Deployment."""

from pathlib import PurePosixPath

from servemake.planning.deployment import Deployment, Slot
from servemake.planning.engines import ENGINES
from servemake.planning.faking import faked_work
from servemake.planning.job import SIMULATOR_IMAGE, Job
from servemake.planning.settings import deployment_settings
from servemake.planning.shapes import role_shapes, topology


def describe(job: Job) -> Deployment:
    spec, engine = job.spec, ENGINES[job.recipe.engine.type]
    shapes, settings = role_shapes(job.recipe), deployment_settings(job)
    return Deployment(
        settings=settings,
        topology=topology(job.recipe, shapes),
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
        speculative=engine.speculative(job.recipe.flags_of(shapes[-1].name)),  # decode or agg
        faked_work=faked_work(job.recipe),
        simulated=spec.model.container == SIMULATOR_IMAGE,
    )


def _public_name(reference: str) -> str:
    return PurePosixPath(reference).name if reference.startswith(("/", "~", "$")) else reference
