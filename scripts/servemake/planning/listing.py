"""Lists a plan for `servemake plan`, with hosts called node0, node1 and so on."""

import functools
import re
from typing import Any

from servemake.planning import symbols
from servemake.planning.benchmark.harnesses import frontend_label
from servemake.planning.context import PlanContext
from servemake.planning.frontends.ingress import frontend_listeners
from servemake.planning.plan import Plan, Process

_SHOWN = {
    "ANY_ADDRESS": "0.0.0.0",
    "MODEL_DIR": "/model",
    "LOG_DIR": "/logs",
    "HOST_LOG_DIR": "<log_dir>",
    "RANDOM_HEX": "<random>",
}
_NODE = re.compile(r"NODE(\d+)_(?:IP|NAME)")
_RANDOM_NAME = re.compile(f"{symbols.RANDOM_HEX}[0-9a-f]*")


def shown(text: str) -> str:
    return _with_examples(text) if "⟦" in text else text


@functools.lru_cache(maxsize=4096)
def _with_examples(text: str) -> str:
    return symbols.substitute(_RANDOM_NAME.sub(symbols.RANDOM_HEX, text), _example)


def _example(name: str) -> str:
    if node := _NODE.fullmatch(name):
        return f"node{node[1]}"
    return _SHOWN.get(name, f"<{name.removeprefix('SERVEMAKE_').lower()}>")


def listing(context: PlanContext, plan: Plan) -> dict[str, Any]:
    recipe, deployment = context.recipe, plan.deployment
    return {
        "path": str(recipe.path),
        "variant": recipe.variant,
        "name": recipe.name,
        "topology": deployment.topology,
        "gpus": deployment.gpus,
        "key": deployment.key,
        "total_nodes": deployment.nodes,
        "gpus_per_node": deployment.gpus_per_node,
        "backend": deployment.engine,
        "frontend": frontend_label(context),
        "concurrencies": recipe.concurrencies,
        "head_node_index": context.placement.head,
        "infra_node_index": context.placement.infra,
        "ready": {"prefill": plan.readiness.prefill, "decode": plan.readiness.decode},
        "processes": [entry for process in _of(plan, "worker") for entry in _worker(process)],
        "frontends": _frontends(context, plan),
        "services": [{"name": p.role, **_command(p)} for p in _of(plan, "service")],
        "benchmark": _benchmark(context, plan),
        "files": {name: shown(text) for name, text in plan.files.items()},
    }


def _of(plan: Plan, kind: str) -> list[Process]:
    return [process for process in plan.processes if process.kind == kind]


def _command(process: Process) -> dict[str, Any]:
    return {
        "node_index": process.node_index,
        "argv": [shown(word) for word in process.argv],
        "env": {name: shown(value) for name, value in process.env.items()},
    }


def _worker(process: Process) -> list[dict[str, Any]]:
    entry = {
        "role": process.role,
        "worker_index": process.worker_index,
        "node_rank": process.node_rank,
        "gpus": process.gpus,
        **_command(process),
    }
    on_nodes = enumerate(process.mpi_nodes)
    return [entry | {"node_index": node, "node_rank": rank} for rank, node in on_nodes] or [entry]


def _frontends(context: PlanContext, plan: Plan) -> dict[str, Any]:
    return {
        "nginx_node_index": next((proxy.node_index for proxy in _of(plan, "proxy")), None),
        "port": next(iter(frontend_listeners(context)), plan.endpoint).port,
        "public_port": plan.endpoint.port,
        "processes": [_command(process) for process in _of(plan, "frontend")],
    }


def _benchmark(context: PlanContext, plan: Plan) -> dict[str, Any]:
    benchmark = context.spec.benchmark
    own_client: dict[str, Any] = {"node_index": plan.client_node_index, "argv": None, "env": {}}
    return {
        "type": benchmark.type,
        "isl": benchmark.isl,
        "osl": benchmark.osl,
        **(_command(plan.client) if plan.client else own_client),
        "error": None,
    }
