"""Serves HTTP on httptools. A web framework would triple the start-up of each process."""

import asyncio
import json
import traceback
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any, cast

import httptools

from servemake.simulator.command import log

EVENT_STREAM = "text/event-stream"


class RequestError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def body(self) -> dict[str, Any]:
        kind = HTTPStatus(self.status).phrase.replace(" ", "")
        return {"error": {"message": str(self), "type": kind, "code": self.status}}


class Exchange:
    """An exchange holds one request, and writes its answer."""

    def __init__(self, transport: asyncio.Transport, method: str, path: str, body: bytes) -> None:
        self.transport = transport
        self.method = method
        self.path = path
        self.body = body
        self.streaming = False

    def json(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.body))
        except (ValueError, TypeError) as error:
            raise RequestError(400, f"The body is not a JSON object: {error}") from error

    def reply(self, value: object, status: int = 200) -> None:
        is_text = isinstance(value, str)
        body = (value if isinstance(value, str) else json.dumps(value)).encode()
        kind = "text/plain; version=0.0.4" if is_text else "application/json"
        self._write(_head(status, kind, f"content-length: {len(body)}") + body)

    def begin_stream(self, status: int = 200, content_type: str = EVENT_STREAM) -> None:
        self.streaming = True
        self._write(_head(status, content_type, "transfer-encoding: chunked"))

    def send(self, chunk: bytes) -> None:
        self._write(b"%x\r\n%b\r\n" % (len(chunk), chunk))

    def end_stream(self) -> None:
        self.send(b"")

    def _write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)


Handler = Callable[[Exchange], Awaitable[None]]
Routes = dict[str, Handler]  # by path; "*" takes the rest


def answer(value_of: Callable[[], object]) -> Handler:
    async def handle(exchange: Exchange) -> None:
        exchange.reply(value_of())

    return handle


async def listen(address: str, port: int, routes: Routes) -> None:
    loop = asyncio.get_running_loop()
    await loop.create_server(lambda: _Connection(routes), address, port, backlog=8192)
    log(f"Simulator listening on http://{address}:{port}")


def _head(status: int, content_type: str, framing: str) -> bytes:
    line = f"HTTP/1.1 {status} {HTTPStatus(status).phrase}"
    return f"{line}\r\ncontent-type: {content_type}\r\n{framing}\r\n\r\n".encode()


class _Connection(asyncio.Protocol):
    def __init__(self, routes: Routes) -> None:
        self.routes = routes
        self.parser = httptools.HttpRequestParser(self)
        self.task: asyncio.Task[None] | None = None
        self.url = b""
        self.body = bytearray()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        if self.task:
            self.task.cancel()

    def data_received(self, data: bytes) -> None:
        try:
            self.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.transport.close()

    def on_url(self, url: bytes) -> None:
        self.url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"expect":
            self.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, body: bytes) -> None:
        self.body += body

    def on_message_complete(self) -> None:
        path = self.url.decode().partition("?")[0]
        method = self.parser.get_method().decode()
        exchange = Exchange(self.transport, method, path, bytes(self.body))
        self.url, self.body = b"", bytearray()
        self.task = asyncio.create_task(self._answer(exchange, self.parser.should_keep_alive()))

    async def _answer(self, exchange: Exchange, keep_alive: bool) -> None:
        try:
            handler = self.routes.get(exchange.path) or self.routes.get("*")
            if handler is None:
                raise RequestError(404, f"{exchange.path} is not served here.")
            await handler(exchange)
        except RequestError as error:
            _refuse(exchange, error)
        except Exception as error:
            log(traceback.format_exc())
            _refuse(exchange, RequestError(500, repr(error)))
        if not keep_alive:
            self.transport.close()


def _refuse(exchange: Exchange, error: RequestError) -> None:
    """Once the status is sent, engines report a failure as an event."""
    if exchange.streaming:
        exchange.send(f"data: {json.dumps(error.body)}\n\ndata: [DONE]\n\n".encode())
        exchange.end_stream()
    else:
        exchange.reply(error.body, error.status)
