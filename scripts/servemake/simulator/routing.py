"""Chooses workers and pairs prefill with decode, for all simulated routers."""

import asyncio
import json
import random
from collections import Counter
from typing import NamedTuple
from urllib.parse import urlsplit

from servemake.simulator.client import fetch, is_healthy, relay
from servemake.simulator.completion import COMPLETION_PATHS, model_list
from servemake.simulator.server import Exchange, RequestError, Routes, answer


class Route(NamedTuple):
    role: str
    url: str
    bootstrap_port: int | None = None


class Router:
    def __init__(self, model: str, *, disaggregated: bool, by_room: bool = False) -> None:
        self.model = model
        self.disaggregated = disaggregated
        self.by_room = by_room
        self.targets: list[Route] = []
        self._sent: Counter[Route] = Counter()
        self._finished: Counter[Route] = Counter()

    def routes(self) -> Routes:
        return {
            **dict.fromkeys(COMPLETION_PATHS, self._route),
            "/v1/models": answer(lambda: model_list(self.model)),
        }

    def count(self, role: str) -> int:
        return sum(target.role == role for target in self.targets)

    @property
    def is_ready(self) -> bool:
        if self.disaggregated:
            return self.count("prefill") > 0 and self.count("decode") > 0
        return bool(self.targets)

    async def readiness(self, exchange: Exchange) -> None:
        status = "ready" if self.is_ready else "not ready"
        body = {"status": status, "healthy_workers": len(self.targets)}
        exchange.reply(body, 200 if self.is_ready else 503)

    async def keep_healthy(self, candidates: list[Route]) -> None:
        while True:
            healthy = await asyncio.gather(*(is_healthy(target.url) for target in candidates))
            self.targets = [target for target, ok in zip(candidates, healthy, strict=False) if ok]
            await asyncio.sleep(1 if candidates and all(healthy) else 0.1)

    async def _route(self, exchange: Exchange) -> None:
        if not self.is_ready:
            raise RequestError(503, "No workers are available.")
        pools = ("prefill", "decode") if self.disaggregated else (None,)
        chosen = [self._least_busy(role) for role in pools]
        self._sent.update(chosen)
        try:
            if not self.disaggregated:
                await relay(exchange, chosen[0].url, exchange.body)
            else:
                await (_pair_by_room if self.by_room else _pair_in_turn)(exchange, *chosen)
        except OSError as error:
            raise RequestError(502, f"The prefill worker did not answer: {error}") from error
        finally:
            self._finished.update(chosen)

    def _least_busy(self, role: str | None) -> Route:
        pool = [target for target in self.targets if role in (None, target.role)]
        return min(pool, key=lambda one: (self._sent[one] - self._finished[one], self._sent[one]))


async def _pair_in_turn(exchange: Exchange, prefill: Route, decode: Route) -> None:
    body = exchange.json()
    first = {**body, "stream": False, "kv_transfer_params": {"do_remote_decode": True}}
    params = (await fetch(prefill.url + exchange.path, first)).get("kv_transfer_params")
    await relay(exchange, decode.url, json.dumps({**body, "kv_transfer_params": params}).encode())


async def _pair_by_room(exchange: Exchange, prefill: Route, decode: Route) -> None:
    room = {
        "bootstrap_host": urlsplit(prefill.url).hostname,
        "bootstrap_port": prefill.bootstrap_port,
        "bootstrap_room": random.getrandbits(63),
    }
    body = {**exchange.json(), **room}
    await fetch(prefill.url + exchange.path, {**body, "stream": False})
    await relay(exchange, decode.url, json.dumps(body).encode())
