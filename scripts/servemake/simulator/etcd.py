"""Implements the calls of etcd's JSON gateway that Dynamo's registry needs, on both sides."""

import asyncio
import base64
import itertools
import json
import os
import time
from contextlib import suppress
from typing import Any

from servemake.simulator.client import fetch
from servemake.simulator.server import Exchange, RequestError, Routes, answer

LEASE_S = 10
PREFIX = "v1/instances/"


class Registry:
    def __init__(self) -> None:
        self._lease_ids = itertools.count(1)
        self._expiry: dict[str, float] = {}
        self._items: dict[str, dict[str, str]] = {}

    def routes(self) -> Routes:
        return {
            "/health": answer(lambda: {"health": "true", "reason": ""}),
            "/v3/lease/grant": self._grant,
            "/v3/kv/put": self._put,
            "/v3/kv/range": answer(self._alive),
        }

    async def _grant(self, exchange: Exchange) -> None:
        lease = str(next(self._lease_ids))
        self._expiry[lease] = time.monotonic() + float(exchange.json()["TTL"])
        exchange.reply({"ID": lease})

    async def _put(self, exchange: Exchange) -> None:
        item = exchange.json()
        self._items[item["key"]] = item
        exchange.reply({})

    def _alive(self) -> dict[str, Any]:
        now = time.monotonic()
        self._expiry = {lease: end for lease, end in self._expiry.items() if end > now}
        return {"kvs": [item for item in self._items.values() if item["lease"] in self._expiry]}


async def stay_registered(instance: dict[str, Any]) -> None:
    item = {
        "key": _encode(f"{PREFIX}{instance['instance_id']}"),
        "value": _encode(json.dumps(instance)),
    }
    while True:
        pause = 0.2
        with suppress(OSError, RequestError):
            lease = await fetch(f"{_url()}/v3/lease/grant", {"TTL": LEASE_S})
            await fetch(f"{_url()}/v3/kv/put", {**item, "lease": lease["ID"]})
            pause = LEASE_S / 4
        await asyncio.sleep(pause)


async def registered_instances() -> list[dict[str, Any]]:
    bounds = {"key": _encode(PREFIX), "range_end": _encode(f"{PREFIX}~")}
    found = await fetch(f"{_url()}/v3/kv/range", bounds)
    return [json.loads(base64.b64decode(item["value"])) for item in found.get("kvs", [])]


def _url() -> str:
    own_node = f"http://{os.environ.get('SERVEMAKE_NODE_IP', '127.0.0.1')}:2379"
    first = os.environ.get("ETCD_ENDPOINTS", own_node).split(",")[0].rstrip("/")
    return first if "://" in first else f"http://{first}"


def _encode(text: str) -> str:
    return base64.b64encode(text.encode()).decode()
