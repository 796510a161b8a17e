"""Makes the HTTP calls between simulated processes."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any
from urllib.parse import urlsplit

import httptools

from servemake.simulator.server import Exchange, RequestError


class Call:
    def __init__(self, url: str, method: str = "GET", body: bytes = b"") -> None:
        self.url = urlsplit(url)
        self.method = method
        self.body = body
        self.content_type = "text/plain"
        self._parser = httptools.HttpResponseParser(self)
        self._received: list[bytes] = []
        self._has_head = self._complete = False

    @property
    def status(self) -> int:
        return self._parser.get_status_code()

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        """Yields the body as it arrives, from the moment that the status is known."""
        reader, writer = await asyncio.open_connection(self.url.hostname, self.url.port)
        try:
            head = (
                f"{self.method} {self.url.path} HTTP/1.1\r\nhost: {self.url.netloc}\r\n"
                f"content-type: application/json\r\ncontent-length: {len(self.body)}\r\n"
                "connection: close\r\n\r\n"
            )
            writer.write(head.encode() + self.body)
            while not self._complete:
                if not (data := await reader.read(1 << 16)):
                    raise ConnectionResetError(f"{self.url.netloc} closed the connection")
                self._parser.feed_data(data)
                if self._has_head:
                    yield b"".join(self._received)
                    self._received.clear()
        finally:
            writer.close()

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"content-type":
            self.content_type = value.decode()

    def on_headers_complete(self) -> None:
        self._has_head = True

    def on_body(self, body: bytes) -> None:
        self._received.append(body)

    def on_message_complete(self) -> None:
        self._complete = True


async def fetch(url: str, value: object = None) -> Any:
    """Sends a GET, or POSTs a value. No answer raises OSError, and a refusal RequestError."""
    call = Call(url) if value is None else Call(url, "POST", json.dumps(value).encode())
    body = b"".join([chunk async for chunk in call.chunks()])
    if call.status != 200:
        raise RequestError(call.status, body.decode(errors="replace"))
    return json.loads(body) if "json" in call.content_type else body


async def relay(exchange: Exchange, base_url: str, body: bytes) -> None:
    call = Call(base_url + exchange.path, exchange.method, body)
    try:
        async with aclosing(call.chunks()) as chunks:
            async for chunk in chunks:
                if not exchange.streaming:
                    exchange.begin_stream(call.status, call.content_type)
                if chunk:
                    exchange.send(chunk)
    except OSError as error:
        if not exchange.streaming:
            raise RequestError(502, f"{base_url} did not answer: {error}") from error
        exchange.transport.close()  # as real routers do when a worker dies mid-stream
    exchange.end_stream()


async def is_healthy(base_url: str) -> bool:
    try:
        await asyncio.wait_for(fetch(f"{base_url}/health"), timeout=10)
    except (OSError, RequestError):
        return False
    return True
