"""Simulates the transfer of KV from a prefill worker to a decode worker.

SGLang's router sends one request to both, naming a room at the prefill's bootstrap port. vLLM's
asks the prefill first, and hands the kv_transfer_params of its answer to the decode.
"""

import asyncio
import os
from typing import Any

from servemake.simulator.client import fetch
from servemake.simulator.server import Exchange, RequestError

PATH = "/simulator/kv"
DEFAULT_BOOTSTRAP_PORT = 8998
WAITING_TIMEOUT_S = 300
FAILURE_LINES = {
    "sglang": "Decode transfer failed for request rank=0 with exception KVTransferError"
    "(bootstrap_room={room}): {cause}",
    "vllm": "NIXL transfer failure: transfer_failed for request {room}: {cause}",
}


class Shelf:
    """A prefill worker keeps KV on its shelf until a decode worker takes it."""

    def __init__(self) -> None:
        self._rooms: dict[str, asyncio.Event] = {}

    def offer(self, body: dict[str, Any], address: str, port: int) -> dict[str, Any]:
        """Shelves a finished prefill, and returns what its answer must add."""
        if body.get("bootstrap_room") is not None:
            self._fill(str(body["bootstrap_room"]))
        elif (asked := body.get("kv_transfer_params") or {}).get("do_remote_decode"):
            room = os.urandom(8).hex()
            self._fill(room)
            found_at = {"remote_host": address, "remote_port": port, "remote_request_id": room}
            blocks = {"remote_engine_id": f"{address}:{port}", "remote_block_ids": [0]}
            direction = {"do_remote_prefill": True, "do_remote_decode": False}
            return {"kv_transfer_params": {**asked, **direction, **blocks, **found_at}}
        return {}

    async def hand_over(self, exchange: Exchange) -> None:
        room = exchange.json()["room"]
        try:
            await self._rooms.setdefault(room, asyncio.Event()).wait()
        finally:
            self._rooms.pop(room, None)
        exchange.reply({})

    def _fill(self, room: str) -> None:
        self._rooms.setdefault(room, asyncio.Event()).set()


def source_of(body: dict[str, Any]) -> tuple[str, str] | None:
    """Returns the URL and room of this request's KV. Without them, decode computes it anew."""
    if body.get("bootstrap_room") is not None:
        port = body.get("bootstrap_port") or DEFAULT_BOOTSTRAP_PORT
        return f"http://{body['bootstrap_host']}:{port}{PATH}", str(body["bootstrap_room"])
    params = body.get("kv_transfer_params") or {}
    if params.get("do_remote_prefill") and "remote_request_id" in params:
        url = f"http://{params['remote_host']}:{params['remote_port']}{PATH}"
        return url, params["remote_request_id"]
    return None


async def pull(url: str, room: str) -> str | None:
    """Waits for the KV. Returns the cause if it does not come."""
    try:
        await asyncio.wait_for(fetch(url, {"room": room}), WAITING_TIMEOUT_S)
    except (OSError, RequestError) as error:
        return repr(error)
    return None
