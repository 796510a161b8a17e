"""Turns ranks into worker processes, and lists the addresses at which each worker answers."""

import itertools

from servemake.planning import environment, symbols
from servemake.planning.benchmark import profiling
from servemake.planning.context import Invocation, PlanContext
from servemake.planning.engines import ENGINES
from servemake.planning.engines.vllm_connectors import uses_discovery
from servemake.planning.flags import is_on
from servemake.planning.placeholders import fill_values
from servemake.planning.placement.ranks import PUBLIC_PORT, Rank
from servemake.planning.plan import Listener, Process, Worker

_MPI_OPTIONS = {"mpi": "pmix", "oversubscribe": "", "cpu-bind": "verbose,none"}


def plan_workers(
    context: PlanContext, gates: tuple[Listener, ...]
) -> tuple[list[Process], list[Worker]]:
    uses_mpi = ENGINES[context.recipe.engine.type].uses_mpi
    if uses_discovery(context.recipe):
        gates = (*gates, Listener(node_index=context.placement.frontend, port=PUBLIC_PORT))
    processes: list[Process] = []
    workers: list[Worker] = []
    for _, group in itertools.groupby(context.ranks, lambda rank: rank.worker):
        ranks = list(group)[: 1 if uses_mpi else None]
        waits_for = (*gates, *_earlier_batch(context, ranks[0], workers))
        processes += [_process(context, rank, ranks[0], waits_for) for rank in ranks]
        workers.append(_addresses(context, ranks))
    return processes, workers


def _earlier_batch(context: PlanContext, leader: Rank, started: list[Worker]) -> list[Listener]:
    """With `sequential_node_start`, the workers of one node load their weights in turn."""
    batch = context.recipe.engine.sequential_node_start
    if not batch or context.recipe.engine.type != "trtllm":
        return []
    neighbours = [w.health for w in started if w.health and w.health.node_index == leader.node]
    return neighbours[: len(neighbours) // batch * batch][-batch:]


def _process(
    context: PlanContext, rank: Rank, leader: Rank, waits_for: tuple[Listener, ...]
) -> Process:
    worker, engine = rank.worker, ENGINES[context.recipe.engine.type]
    role, launch = context.recipe.roles[worker.role], engine.launch(context, rank)
    name = f"{worker.role}-{worker.index}-node{rank.node}"
    argv = [*profiling.profiler_prefix(context, rank), *launch.argv, *role.extra_args]
    own_port = rank.system_port if context.access == "dynamo" else context.http_port(rank)
    options = _MPI_OPTIONS if engine.uses_mpi else context.spec.srun_options
    return Process(
        name=f"{name}-gpu{rank.gpus[0]}" if rank.spread.mode == "per_gpu" else name,
        kind="worker",
        role=worker.role,
        node_index=rank.node,
        argv=tuple(argv),
        env=_environment(context, rank, leader, launch),
        unset_env=launch.unset_env,
        worker_index=worker.index,
        node_rank=rank.node_rank,
        gpus=rank.gpus,
        image=context.image(role.container),
        ports=tuple(port for port in (own_port, *launch.ports) if port),
        waits_for=waits_for,
        prepared=True,
        preamble=profiling.profiler_preamble(context, rank),
        mpi_nodes=worker.nodes if engine.uses_mpi else (),
        srun_options=options | role.srun_options,
        critical=role.critical,
        fallbacks=launch.fallbacks,
    )


def _environment(
    context: PlanContext, rank: Rank, leader: Rank, launch: Invocation
) -> dict[str, str]:
    """Combines the variables of a worker. Each step overrides the earlier ones."""
    env = {"HEAD_NODE_IP": symbols.address(context.placement.head)}
    env |= environment.runtime_env(context, rank.worker.role)
    env["DYN_SYSTEM_PORT"] = str(rank.system_port)
    own = context.recipe.roles[rank.worker.role].env | environment.global_env(context)
    if ENGINES[context.recipe.engine.type].uses_mpi:
        # One step runs on all nodes, so {node} has no value.
        del env["DYN_REQUEST_PLANE"]
        env |= own
    else:
        node_id = rank.node - context.placement.worker_nodes.start
        values = {"node": symbols.hostname(rank.node), "node_id": node_id}
        env |= fill_values(own, values | {"node_ip": symbols.address(rank.node)})
    env |= profiling.profiling_env(context, rank)
    env |= environment.gpu_mask(context, rank, launch)
    env |= launch.env | environment.mooncake_env(context, rank)
    if env.get("DYN_CONNECTOR") == "kvbm":
        env = environment.kvbm_env(leader) | env
    return {name: value for name, value in env.items() if name not in launch.unset_env}


def _addresses(context: PlanContext, ranks: list[Rank]) -> Worker:
    worker, followers = ranks[0].worker, list[Rank]()
    if context.access == "dynamo":
        if context.recipe.engine.type == "sglang":  # each node reports on its own ranks
            followers = [rank for rank in ranks if not rank.registers_with_dynamo]
        # What the system server's /health means differs between Dynamo's versions.
        serving = [rank for rank in ranks if rank.registers_with_dynamo]
        listeners = [Listener(node_index=rank.node, port=rank.system_port) for rank in serving]
    else:
        engine = context.recipe.engine_of(worker.role)
        path = engine.health_path if engine.type == "command" else "/health"
        is_grpc = is_on(context.recipe.flags_of(worker.role), "grpc-mode")
        listeners = [
            Listener(
                node_index=rank.node,
                port=context.http_port(rank),
                health_path=None if is_grpc else path,
            )
            for rank in ranks
            if rank.http_port
        ]
    return Worker(
        role=worker.role,
        index=worker.index,
        health=listeners[0],
        metrics=tuple(listeners),
        follower_metrics=tuple(Listener(node_index=r.node, port=r.system_port) for r in followers),
        control=listeners[0],
    )
