"""Decides which nodes and GPUs each worker gets."""

import math
from dataclasses import dataclass

from servemake.formats.deployment import RoleName
from servemake.planning.flags import joined
from servemake.recipes.recipe import Recipe


@dataclass(frozen=True)
class PlacedWorker:
    role: RoleName
    index: int
    nodes: tuple[int, ...]
    gpus: tuple[int, ...]  # on each of its nodes

    @property
    def leader(self) -> int:
        return self.nodes[0]


@dataclass(frozen=True)
class Placement:
    nodes: int
    worker_nodes: range
    workers: tuple[PlacedWorker, ...]
    head: int
    infra: int
    frontend: int
    client: int


def gpus_per_worker(recipe: Recipe, name: RoleName) -> int:
    role, per_node = recipe.roles[name], recipe.spec.resources.gpus_per_node
    if role.gpus:
        return role.gpus
    if role.gpu_indices:
        return len(_slots(role.gpu_indices)[0])
    if nodes := _own_nodes(recipe, name):
        if nodes * per_node < role.workers:
            raise _too_few_nodes(recipe, name, 1)
        return nodes * per_node // role.workers
    if name == "decode" and role.nodes is not None and "prefill" in recipe.roles:
        return gpus_per_worker(recipe, "prefill")
    return per_node


def place(recipe: Recipe) -> Placement:
    spec = recipe.spec
    count = _worker_node_count(recipe)
    dedicated, first, total = _dedicated_nodes(recipe, count)
    worker_nodes = range(first, first + count)
    workers = _pack(recipe, worker_nodes)
    head = dedicated.get("frontend", first)
    decode_leaders = [worker.leader for worker in workers if worker.role == "decode"] or [head]
    locations = {"first_decode": decode_leaders[0], "last_decode": decode_leaders[-1]}
    return Placement(
        nodes=total,
        worker_nodes=worker_nodes,
        workers=workers,
        head=head,
        infra=dedicated.get("infra", head),
        frontend=locations.get(spec.frontend.placement.node, head),
        client=dedicated.get("client", locations.get(spec.benchmark.placement.node, head)),
    )


def _own_nodes(recipe: Recipe, name: RoleName) -> int:
    role = getattr(recipe.spec.roles, name)
    return role.nodes if role and isinstance(role.nodes, int) else 0


def _is_colocated(recipe: Recipe) -> bool:
    """Whether roles share nodes in vLLM's way, in which the GPUs decide the number of nodes."""
    engine = recipe.engine
    if engine.type != "vllm" or not engine.allow_prefill_decode_colocation or len(recipe.roles) < 2:
        return False
    fits_one_node = _all_gpus(recipe) <= recipe.spec.resources.gpus_per_node
    return fits_one_node or engine.allow_prefill_decode_colocation_across_nodes


def _all_gpus(recipe: Recipe) -> int:
    return sum(role.workers * gpus_per_worker(recipe, name) for name, role in recipe.roles.items())


def _worker_node_count(recipe: Recipe) -> int:
    if _is_colocated(recipe):
        return math.ceil(_all_gpus(recipe) / recipe.spec.resources.gpus_per_node)
    if "agg" in recipe.roles:
        return _own_nodes(recipe, "agg") or 1
    return _own_nodes(recipe, "prefill") + _own_nodes(recipe, "decode")


def _dedicated_nodes(recipe: Recipe, worker_nodes: int) -> tuple[dict[str, int], int, int]:
    """Returns each dedicated node's owner, the first worker node, and the number of nodes."""
    spec = recipe.spec
    wishes = {
        "infra": any(s.enabled and s.placement.node == "dedicated" for s in spec.services),
        "frontend": spec.frontend.placement.node == "dedicated",
        "client": spec.benchmark.placement.node == "dedicated",
    }
    wanted = [name for name, wish in wishes.items() if wish]
    if wanted and spec.benchmark.colocate_with_frontend:
        shared, first = (worker_nodes, 0) if "client" in wanted else (0, 1)
        return dict.fromkeys(wanted, shared), first, worker_nodes + 1
    nodes = {name: index for index, name in enumerate(wanted) if name != "client"}
    first = len(nodes)
    if "client" in wanted:
        nodes["client"] = first + worker_nodes
    return nodes, first, worker_nodes + len(wanted)


def _pack(recipe: Recipe, nodes: range) -> tuple[PlacedWorker, ...]:
    """Fills the nodes in order with all roles. A role's node count is no border."""
    resources = recipe.spec.resources
    per_node, node, used = resources.gpus_per_node, nodes.start, 0
    workers = []
    for name, role in recipe.roles.items():
        size = gpus_per_worker(recipe, name)
        shares_nodes = _is_colocated(recipe) or role.nodes == "colocate"
        if name == "decode" and used and node + 1 < nodes.stop and not shares_nodes:
            node, used = node + 1, 0
        for index in range(role.workers):
            if used and used + size > per_node:
                node, used = node + 1, 0
            span, width = math.ceil(size / per_node), min(size, per_node)
            if node + span > nodes.stop:
                raise _too_few_nodes(recipe, name, size)
            gpus = _chosen_gpus(recipe, name, used, width)
            workers.append(PlacedWorker(name, index, tuple(range(node, node + span)), gpus))
            used += width
            if used == per_node or resources.spread_workers:
                node, used = node + span, 0
    _refuse_shared_gpus(recipe, workers)
    return tuple(workers)


def _slots(indices: list[int | list[int]]) -> list[list[int]]:
    nested = [slot for slot in indices if isinstance(slot, list)]
    return nested or [[index for index in indices if isinstance(index, int)]]


def _chosen_gpus(recipe: Recipe, name: RoleName, used: int, width: int) -> tuple[int, ...]:
    if not (indices := recipe.roles[name].gpu_indices):
        return tuple(range(used, used + width))
    slots = _slots(indices)
    gpus = tuple(slots[used // width % len(slots)])
    if len(set(gpus)) != width or max(gpus) >= recipe.spec.resources.gpus_per_node:
        cause = f"a {name} worker needs {width} different GPUs of its node, not {joined(gpus)}."
        raise recipe.error(cause, "roles", name, "gpu_indices")
    return gpus


def _refuse_shared_gpus(recipe: Recipe, workers: list[PlacedWorker]) -> None:
    if not any(role.gpu_indices for role in recipe.roles.values()):
        return
    taken: set[tuple[int, int]] = set()
    for worker in workers:
        wanted = {(node, gpu) for node in worker.nodes for gpu in worker.gpus}
        if twice := wanted & taken:
            cause = f"two workers would share GPU {min(twice)[1]}."
            raise recipe.error(cause, "roles", worker.role, "gpu_indices")
        taken |= wanted


def _too_few_nodes(recipe: Recipe, failed: RoleName, size: int) -> Exception:
    """Blames the role that outgrows its own nodes, which need not be the one that found none."""
    resources = recipe.spec.resources
    per_node = resources.gpus_per_node

    def size_of(name: RoleName) -> int:
        return size if name == failed else gpus_per_worker(recipe, name)

    def needed(name: RoleName) -> int:
        workers, gpus = recipe.roles[name].workers, size_of(name)
        if gpus >= per_node or resources.spread_workers:
            return workers * math.ceil(gpus / per_node)
        return math.ceil(workers / (per_node // gpus))

    name = next(n for n in recipe.roles if n == failed or needed(n) > _own_nodes(recipe, n))
    workers, nodes = recipe.roles[name].workers, _own_nodes(recipe, name)
    key = f"roles.{name}.nodes" if recipe.spec.schema == 2 else f"resources.{name}_nodes"
    has = f"`{key}` is {nodes}" if nodes else "no such room is left on the job's nodes"
    return recipe.error(
        f"too few nodes: {name} needs {workers * size_of(name)} GPUs ({workers} workers x "
        f"{size_of(name)}), which take {needed(name)} nodes of {per_node}, but {has}. "
        f"Set `{key}` to {max(needed(name), nodes + 1)}, or use fewer workers.",
        "roles",
        name,
        "nodes",
    )
