"""Describes a planned deployment in the form that results store."""

from pathlib import PurePosixPath

from servemake.formats.deployment import Deployment, Slot
from servemake.planning.context import SIMULATOR_IMAGE, PlanContext
from servemake.planning.engines import ENGINES
from servemake.planning.identity.faked_work import faked_work
from servemake.planning.identity.key_settings import deployment_settings
from servemake.planning.placement.parallelism import role_shapes, topology


def describe(context: PlanContext) -> Deployment:
    spec, engine = context.spec, ENGINES[context.recipe.engine.type]
    shapes, settings = role_shapes(context.recipe), deployment_settings(context)
    return Deployment(
        settings=settings,
        topology=topology(context.recipe, shapes),
        model=spec.identity.model.repo or public_name(spec.model.path.removeprefix("hf:")),
        precision=spec.model.precision,
        gpu_type=spec.resources.gpu_type,
        engine=engine.name(context.recipe),
        frontend=spec.frontend.type,
        image=public_name(context.image() or spec.model.container),
        nodes=context.placement.nodes,
        gpus_per_node=spec.resources.gpus_per_node,
        roles=shapes,
        slots=tuple(
            Slot(node_index=node, role=worker.role, worker_index=worker.index, gpus=worker.gpus)
            for worker in context.placement.workers
            for node in worker.nodes
        ),
        speculative=engine.speculative(context.recipe.flags_of(shapes[-1].name)),  # decode or agg
        faked_work=faked_work(context.recipe),
        simulated=spec.model.container == SIMULATOR_IMAGE,
    )


def public_name(reference: str) -> str:
    return PurePosixPath(reference).name if reference.startswith(("/", "~", "$")) else reference
