"""These rules check parallel sizes, GPUs and nodes.

Where two numbers disagree and nothing tells which one is wrong, both lines are named.
"""

import math
import re
from collections.abc import Iterator

from servemake.checks.finding import Problem, problem_of
from servemake.checks.subjects import Setting, Subject
from servemake.errors import InputError
from servemake.formats.deployment import RoleShape
from servemake.planning.context import SIMULATOR_IMAGE
from servemake.planning.engines import sglang
from servemake.planning.flags import dashed
from servemake.planning.placement.gpus import place
from servemake.planning.placement.parallelism import gpu_factors
from servemake.recipes.yaml.blocks import Place

_DIVIDES_TENSOR = {
    "sglang": (sglang.EXPERT, ("attn-cp-size",), ("moe-dense-tp-size",)),
    "vllm": (("decode-context-parallel-size",),),
    "trtllm": (("moe-expert-parallel-size",), ("moe-tensor-parallel-size",)),
}
_MOST_GPUS = {r"gb[23]00": 4, r"[abh][123]00|h20|mi3\d\dx": 8}


def too_few_gpus(subject: Subject) -> Iterator[Problem]:
    for shape, needed, sizes in _demands(subject):
        if needed > shape.gpus_per_worker:
            message = f"{_tell(shape, needed, sizes)}. Lower the sizes, or give it {needed} GPUs."
            yield from (Problem(at, message) for at in _suspects(subject, shape, needed, sizes))


def idle_gpus(subject: Subject) -> Iterator[Problem]:
    for shape, needed, sizes in _demands(subject):
        if needed < shape.gpus_per_worker and subject.spec.resources.gpu_type.lower() != "cpu":
            message = (
                f"{_tell(shape, needed, sizes)}. The idle ones would count in every per-GPU "
                f"figure. Raise the sizes, or set `{_gpus_key(subject, shape)}: {needed}`."
            )
            is_real = subject.spec.model.container != SIMULATOR_IMAGE
            for at in _suspects(subject, shape, needed, sizes):
                yield Problem(at, message, is_certain=is_real)


def _gpus_key(subject: Subject, shape: RoleShape) -> str:
    is_old_layout = subject.spec.schema == 1
    return f"resources.gpus_per_{shape.name}" if is_old_layout else f"roles.{shape.name}.gpus"


def part_used_node(subject: Subject) -> Iterator[Problem]:
    assert subject.context
    placement, shape = subject.context.placement, subject.shapes.get("agg")
    nodes = len({node for worker in placement.workers for node in worker.nodes})
    held = nodes * subject.spec.resources.gpus_per_node
    if shape and shape.gpus < held and subject.is_load and subject.context.gpu_vendor:
        yield Problem(
            subject.place("roles", "agg", "gpus"),
            f"the workers use {shape.gpus} of the {held} GPUs that the job holds. servemake counts "
            f"{shape.gpus} in results, srt-slurm {held}. Add workers, or lower `gpus_per_node`.",
            is_certain=False,
        )


def indivisible_sizes(subject: Subject) -> Iterator[Problem]:
    for name, shape in subject.shapes.items():
        parts = list(_DIVIDES_TENSOR.get(subject.engine, ()))
        parts += [sglang.DATA] if subject.engine == "sglang" and shape.dp_attention else []
        for part in (subject.flag(name, *names) for names in parts):
            if part.number and shape.tensor_parallel % part.number:
                yield Problem(
                    part.place,
                    f"{name} `{part.key}: {part.number}` must divide the tensor-parallel size, "
                    f"{shape.tensor_parallel}, as it splits the same GPUs. Use a divisor.",
                )


def too_few_nodes(subject: Subject) -> Iterator[Problem]:
    if subject.context:
        return
    try:
        place(subject.recipe)
    except InputError as error:
        problem = problem_of(error)
        yield problem
        for name, role in subject.recipe.roles.items():
            nodes = subject.place("roles", name, "nodes")
            if nodes and nodes.line == error.line and role.workers > 1 and _fits(subject, name):
                yield problem._replace(place=subject.place("roles", name, "workers"))


def idle_nodes(subject: Subject) -> Iterator[Problem]:
    assert subject.context
    placement = subject.context.placement
    used = {node for worker in placement.workers for node in worker.nodes}
    if not (idle := len(placement.worker_nodes) - len(used)):
        return
    for name, role in subject.recipe.roles.items():
        own = {node for worker in placement.workers if worker.role == name for node in worker.nodes}
        if isinstance(role.nodes, int) and len(own) < role.nodes:
            yield Problem(
                subject.place("roles", name, "nodes"),
                f"{idle} of {placement.nodes} nodes would stay idle: {role.workers} {name} "
                f"worker(s) fill {len(own)} of their {role.nodes}. Ask for {len(own)}, add "
                "workers, or set `resources.spread_workers`.",
            )


def node_size(subject: Subject) -> Iterator[Problem]:
    resources = subject.spec.resources
    for pattern, most in _MOST_GPUS.items():
        if re.fullmatch(pattern, resources.gpu_type.lower()) and resources.gpus_per_node > most:
            yield Problem(
                subject.place("resources", "gpus_per_node"),
                f"a {resources.gpu_type} node has {most} GPUs, not {resources.gpus_per_node}. "
                "Correct `gpus_per_node` or `gpu_type`.",
            )


def _demands(subject: Subject) -> Iterator[tuple[RoleShape, int, list[Setting]]]:
    """The GPUs that the engine starts in each role, and the flags whose product that is."""
    for name, shape in subject.shapes.items():
        if subject.engine not in _DIVIDES_TENSOR:
            continue
        factors = gpu_factors(subject.recipe, shape)
        sizes = [subject.flag(name, dashed(key)) for key in factors]
        yield shape, math.prod(factors.values()), sizes


def _fits(subject: Subject, role: str) -> bool:
    demands = _demands(subject)
    return all(needed == s.gpus_per_worker for s, needed, _ in demands if s.name == role)


def _tell(shape: RoleShape, needed: int, sizes: list[Setting]) -> str:
    product = " x ".join(f"{size.key} {size.value}" for size in sizes) or "no parallel size"
    return (
        f"with {product}, each {shape.name} worker uses {needed} GPU(s), "
        f"but it has {shape.gpus_per_worker}"
    )


def _suspects(
    subject: Subject, shape: RoleShape, needed: int, sizes: list[Setting]
) -> list[Place | None]:
    """Returns the lines that may hold the wrong number: the flags, or the role's sizes."""
    role, held = subject.recipe.roles[shape.name], shape.gpus_per_worker
    nodes = role.nodes if isinstance(role.nodes, int) else 0
    room = nodes * subject.spec.resources.gpus_per_node
    excess = max(1, needed // held)
    flags = [size.place for size in sizes if (size.number or 1) > 1 and needed > held] or [
        size.place for size in sizes[:1]
    ]
    if needed > held and needed % held == 0:
        flags = [size.place for size in sizes if (size.number or 1) % excess == 0] or flags
    if not role.gpus:
        keys = ("nodes", "workers") if role.workers > 1 else ("nodes",)
        return [*flags, *(subject.place("roles", shape.name, key) for key in keys)]
    gpus = subject.place("roles", shape.name, "gpus")
    if needed * role.workers == room:
        return [gpus, *flags] if needed > held else [gpus]
    return flags if needed > held and flags else [*flags, gpus]
