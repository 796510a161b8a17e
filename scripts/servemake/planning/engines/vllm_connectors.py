"""Writes vLLM's KV connectors as --kv-transfer-config."""

import json
from typing import Any

from servemake.formats.deployment import RoleName
from servemake.planning import symbols
from servemake.planning.context import PlanContext
from servemake.planning.flags import flag, json_flag, size
from servemake.planning.placement.ranks import Rank
from servemake.recipes.recipe import Recipe

DISCOVERY_PORT = 36367

_CONNECTORS: dict[str, dict[str, Any]] = {
    "nixl": {"kv_connector": "NixlConnector"},
    "lmcache": {"kv_connector": "LMCacheConnectorV1"},
    "kvbm": {
        "kv_connector": "DynamoConnector",
        "kv_connector_module_path": "kvbm.vllm_integration.connector",
    },
}
CONNECTOR_NAMES = (*_CONNECTORS, "mooncake", "moriio", "none")


def connector_of(recipe: Recipe, role: RoleName) -> str | None:
    chosen = flag(recipe.roles[role].args, "connector") or recipe.engine_of(role).connector
    text = json.dumps(chosen) if isinstance(chosen, dict) else str(chosen)
    if text.lower() in ("none", "null"):
        return None
    return text.lower() if text.lower() in CONNECTOR_NAMES else text


def uses_discovery(recipe: Recipe) -> bool:
    """MoRI-IO workers register with the router, which is told none of them."""
    return recipe.engine.type == "vllm" and any(
        connector_of(recipe, name) == "moriio"
        or json_flag(recipe.flags_of(name), "kv-transfer-config").get("kv_connector")
        == "MoRIIOConnector"
        for name in recipe.roles
    )


def transfer_arguments(context: PlanContext, rank: Rank) -> list[str]:
    name = connector_of(context.recipe, rank.worker.role)
    if name is None:
        return []
    one_way = "kv_producer" if rank.worker.role == "prefill" else "kv_consumer"
    if name in _CONNECTORS:
        role = one_way if name == "nixl" and _needs_one_way_nixl(context) else "kv_both"
        name = json.dumps({**_CONNECTORS[name], "kv_role": role}, ensure_ascii=False)
    elif name == "mooncake":
        name = json.dumps({"kv_connector": "MooncakeConnector", "kv_role": one_way})
    elif name == "moriio":
        config = {"kv_connector": "MoRIIOConnector", "kv_role": one_way}
        extra = {"kv_connector_extra_config": _moriio(context, rank)}
        name = json.dumps(config | extra, ensure_ascii=False)
    return ["--kv-transfer-config", name]


def _needs_one_way_nixl(context: PlanContext) -> bool:
    """vLLM refuses kv_both beside these kinds of parallelism. Otherwise srt-slurm's role stays."""
    names = ("pipeline-parallel-size", "prefill-context-parallel-size")
    recipe = context.recipe
    is_split = any(size(recipe.flags_of(role), name) > 1 for role in recipe.roles for name in names)
    return context.is_disaggregated and is_split


def _moriio(context: PlanContext, rank: Rank) -> dict[str, Any]:
    # The connector adds the local rank to both ports, so each GPU of a node has its own.
    earlier = context.ranks[: rank.position]
    offset = sum(len(other.gpus) for other in earlier if other.node == rank.node)
    return {
        "proxy_ip": symbols.address(context.placement.frontend),
        "proxy_ping_port": str(DISCOVERY_PORT),
        "http_port": str(context.http_port(rank)),
        "host_ip": symbols.address(rank.node),
        "handshake_port": str(26000 + offset),
        "notify_port": str(27000 + offset),
        "read_mode": context.recipe.engine_of(rank.worker.role).read_mode,
    }
