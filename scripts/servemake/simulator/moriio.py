"""Simulates MoRI-IO's discovery, in which workers announce themselves to vllm-router over ZMQ."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

import msgspec
import zmq
import zmq.asyncio


async def announce(settings: dict[str, Any], role: str, address: str, port: int) -> None:
    message = {
        "type": "P" if role == "prefill" else "D",
        "http_address": f"{address}:{port}",
        "zmq_address": f"host:{address},handshake:{port},notify:{port}",
        "transfer_mode": "READ",
        "tp_size": 1,
        "dp_size": 1,
    }
    with zmq.asyncio.Context.instance().socket(zmq.DEALER) as socket:
        socket.connect(f"tcp://{settings['proxy_ip']}:{settings['proxy_ping_port']}")
        while True:
            await socket.send(msgspec.msgpack.encode(message))
            await asyncio.sleep(1)


async def announcements(address: str, port: str) -> AsyncIterator[tuple[str, str]]:
    """Yields the role and URL of each worker, as often as it announces itself."""
    with zmq.asyncio.Context.instance().socket(zmq.ROUTER) as socket:
        socket.bind(f"tcp://{address}:{port}")
        while True:
            message = msgspec.msgpack.decode((await socket.recv_multipart())[-1])
            role = "prefill" if message["type"] == "P" else "decode"
            yield role, f"http://{message['http_address']}"
