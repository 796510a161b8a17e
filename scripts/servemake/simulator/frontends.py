"""Stands in for the routers and for nginx. Each reports its readiness as the real one does."""

import asyncio
import itertools
import re
from contextlib import suppress
from typing import Any

from servemake.simulator import etcd
from servemake.simulator.client import relay
from servemake.simulator.command import EngineCommand
from servemake.simulator.completion import model_list
from servemake.simulator.routing import Route, Router
from servemake.simulator.server import Exchange, RequestError, answer, listen


async def sglang_router(command: EngineCommand) -> None:
    router = Router(command.model, disaggregated=command.has("pd-disaggregation"), by_room=True)
    await _serve_router(command, router, command.port(30000), _named_targets(command))


async def vllm_router(command: EngineCommand) -> None:
    router = Router(command.model, disaggregated=command.has("vllm-pd-disaggregation"))
    targets = _named_targets(command)
    serving = _serve_router(command, router, command.port(30000), targets)
    await asyncio.gather(serving, _discover(command, targets))


async def trtllm_router(command: EngineCommand) -> None:
    import yaml

    config = yaml.safe_load(command.file("config", "config-file", "c"))
    pools = {"prefill": "context_servers", "decode": "generation_servers"}
    targets = [
        Route(role, f"http://{url}") for role, key in pools.items() for url in config[key]["urls"]
    ]
    router = Router(command.model, disaggregated=True)
    await _serve_router(command, router, int(config.get("port", 8000)), targets)


async def dynamo_frontend(command: EngineCommand) -> None:
    router = Router(command.model, disaggregated=False)
    instances: list[dict[str, Any]] = []

    async def refresh() -> None:
        with suppress(OSError, RequestError):
            instances[:] = await etcd.registered_instances()
        router.targets = [Route(one["role"], one["transport"]["http"]) for one in instances]
        router.disaggregated = router.count("prefill") > 0
        router.model = instances[0]["model"] if instances else router.model

    async def health(exchange: Exchange) -> None:
        await refresh()
        endpoints = sorted({f"dyn://dynamo.{one['component']}.generate" for one in instances})
        exchange.reply({"status": "healthy", "endpoints": endpoints, "instances": instances})

    routes = {
        **router.routes(),
        "/health": health,
        "/live": answer(lambda: {"status": "live"}),
        "/v1/models": answer(lambda: model_list(*[router.model] if router.is_ready else [])),
    }
    await listen(command.address, command.port(8000), routes)
    while True:
        await refresh()
        await asyncio.sleep(1)


async def nginx(command: EngineCommand) -> None:
    config = re.sub(r"#.*", "", command.file("c"))
    upstreams = itertools.cycle(re.findall(r"\bserver\s+([\w.-]+:\d+)", config))

    async def forward(exchange: Exchange) -> None:
        await relay(exchange, f"http://{next(upstreams)}", exchange.body)

    for port in re.findall(r"\blisten\s+(?:[\w.-]+:)?(\d+)", config):
        await listen(command.address, int(port), {"*": forward})


async def _serve_router(
    command: EngineCommand, router: Router, port: int, known: list[Route]
) -> None:
    def workers() -> dict[str, Any]:
        kinds = {"prefill": "prefill", "decode": "decode", "agg": "regular"}
        listed = [
            {"url": target.url, "worker_type": kinds[target.role], "is_healthy": True}
            for target in router.targets
        ]
        stats = {f"{kind}_count": router.count(role) for role, kind in kinds.items()}
        return {"workers": listed, "total": len(listed), "stats": stats}

    alive = answer(lambda: "OK")
    routes = {
        **router.routes(),
        "/health": alive if router.by_room else router.readiness,
        "/liveness": alive,
        "/readiness": router.readiness,
        "/workers": answer(workers),
    }
    await listen(command.address, port, routes)
    await router.keep_healthy(known)


def _named_targets(command: EngineCommand) -> list[Route]:
    def url(text: str) -> str:
        return f"http://{text.rpartition('://')[2]}"

    targets = [Route("agg", url(text)) for use in command.uses("worker-urls") for text in use]
    for role in ("prefill", "decode"):
        for address, *rest in command.uses(role):
            port = int(rest[0]) if rest and rest[0].isdecimal() else None
            targets.append(Route(role, url(address), port))
    return targets


async def _discover(command: EngineCommand, targets: list[Route]) -> None:
    if discovery := command.text("vllm-discovery-address"):
        from servemake.simulator.moriio import announcements

        async for role, url in announcements(command.address, discovery.rpartition(":")[2]):
            if Route(role, url) not in targets:
                targets.append(Route(role, url))
