"""The least that a client can do if it wakes for every event: receive and timestamp.

Arguments: PORT CONCURRENCY REQUESTS OSL. It parses nothing and sends one-word prompts.
"""

import asyncio
import json
import sys
import time

import uvloop


class Reader(asyncio.Protocol):
    def __init__(self, request, closed):
        self.request, self.closed, self.arrivals = request, closed, []

    def connection_made(self, transport):
        transport.write(self.request)

    def data_received(self, data):
        self.arrivals.append((time.monotonic(), data))

    def connection_lost(self, error):
        self.closed.set()


async def main(port, concurrency, requests, osl):
    body = json.dumps({"prompt": "word", "max_tokens": osl, "stream": True})
    head = f"POST /v1/completions HTTP/1.1\r\nConnection: close\r\nContent-Length: {len(body)}"
    request = f"{head}\r\n\r\n{body}".encode()
    remaining = iter(range(requests))

    async def send_one():
        closed = asyncio.Event()
        loop = asyncio.get_running_loop()
        await loop.create_connection(lambda: Reader(request, closed), "127.0.0.1", port)
        await closed.wait()

    async def fill_slot():
        for _ in remaining:
            await send_one()

    await asyncio.gather(*(fill_slot() for _ in range(concurrency)))


if __name__ == "__main__":
    uvloop.run(main(*map(int, sys.argv[1:])))
