"""Reads the parallelism of each role, and names the topology."""

import math

from servemake.formats.deployment import RoleShape
from servemake.planning.engines import ENGINES
from servemake.planning.flags import find_key
from servemake.planning.placement.gpus import gpus_per_worker
from servemake.recipes.recipe import Recipe


def role_shapes(recipe: Recipe) -> tuple[RoleShape, ...]:
    return tuple(
        ENGINES[recipe.engine.type].shape(
            RoleShape(
                name=name, workers=role.workers, gpus_per_worker=gpus_per_worker(recipe, name)
            ),
            recipe.flags_of(name),
        )
        for name, role in recipe.roles.items()
    )


def gpu_factors(recipe: Recipe, shape: RoleShape) -> dict[str, int]:
    """Returns the flags, as written, whose product is the GPUs that a role's worker starts."""
    args = recipe.flags_of(shape.name)
    keys = (find_key(args, *names) for names in ENGINES[recipe.engine.type].gpu_factors(shape))
    return {key: int(args[key]) for key in keys if key}


def check_parallel_sizes(recipe: Recipe) -> None:
    """An engine that asks for more GPUs than its worker holds would fail inside the allocation."""
    for shape in role_shapes(recipe):
        role, sizes = recipe.roles[shape.name], gpu_factors(recipe, shape)
        if (needed := math.prod(sizes.values())) <= shape.gpus_per_worker:
            continue
        key = max(sizes, key=sizes.__getitem__)
        nodes = math.ceil(needed * shape.workers / recipe.spec.resources.gpus_per_node)
        raise recipe.error(
            f"too few {'GPUs' if role.gpus else 'nodes'}: with `{key}: {sizes[key]}` a "
            f"{shape.name} worker needs {needed} GPUs, but it has {shape.gpus_per_worker}. Give it "
            f"{needed}, which takes {nodes} nodes for the role, or lower its parallel sizes.",
            *("roles", shape.name, *(("args", key) if role.gpus else ("nodes",))),
        )


def topology(recipe: Recipe, shapes: tuple[RoleShape, ...]) -> str:
    """Returns a name such as 7p1d-dep8-dep16, agg-tp4 or agg-2xtp4."""
    labels = [_parallelism(recipe, shape) for shape in shapes]
    if shapes[0].name == "agg":
        count = f"{shapes[0].workers}x" if shapes[0].workers > 1 else ""
        return f"agg-{count}{labels[0]}"
    counts = "".join(f"{shape.workers}{shape.name[0]}" for shape in shapes)
    return "-".join([counts, *labels])


def _parallelism(recipe: Recipe, shape: RoleShape) -> str:
    if shape.gpus_per_worker > 1 and not ENGINES[recipe.engine.type].gpu_factors(shape):
        return f"{shape.gpus_per_worker}gpu"  # how it divides its work is not known
    tensor, data = shape.tensor_parallel, shape.data_parallel
    experts = "ep" if shape.expert_parallel > 1 else "p"
    if data == 1:
        label = f"t{experts}{tensor}"
    else:
        per_replica = tensor // data if shape.dp_attention else tensor
        label = f"d{experts}{data}" + (f"tp{per_replica}" if per_replica > 1 else "")
    context = math.prod(n for key, n in gpu_factors(recipe, shape).items() if "context" in key)
    further = {"pp": shape.pipeline_parallel, "cp": context}
    return label + "".join(f"{kind}{size}" for kind, size in further.items() if size > 1)
