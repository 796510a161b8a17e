"""Runs the load client in a process of its own, on the node that the recipe names.

It takes one request a line on stdin and answers on stdout, so it works through srun too.
"""

import os
import select
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from servemake.client.endpoint import Endpoint
from servemake.client.run_options import Observer, RunOptions
from servemake.client.run_point import Client
from servemake.errors import LaunchError, ServemakeError
from servemake.formats.points import Point
from servemake.formats.records import Records


class PrepareRequest(Struct, tag=True):
    endpoint: Endpoint
    points: list[Point]
    lm_eval: str | None = None
    eval_log: str = os.devnull
    aiperf: str | None = None


class MeasureRequest(Struct, tag=True):
    point: Point
    options: RunOptions


class ClientMessage(Struct, omit_defaults=True):
    progress: tuple[int, int] | None = None
    warmed_up: bool = False  # the client then waits for an empty line
    silent_s: float | None = None
    records: Records | None = None
    error: str | None = None


class ClientProcess:
    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, start_new_session=True
        )

    def ask(self, request: PrepareRequest | MeasureRequest, observer: Observer) -> Records | None:
        assert self._child.stdout
        self._send(msgspec.json.encode(request))
        for line in self._child.stdout:
            if not line.startswith(b"{"):  # a site's prolog may write here
                continue
            answer = msgspec.json.decode(line, type=ClientMessage)
            if answer.error:
                raise LaunchError(f"The load client failed: {answer.error}")
            if answer.warmed_up:
                observer.warmed_up()
                self._send(b"")
            elif answer.progress:
                observer.progress(*answer.progress)
            elif answer.silent_s is not None:
                observer.silent(answer.silent_s)
            else:
                return answer.records
        raise LaunchError(f"The load client ended with status {self._child.wait()}.")

    def close(self) -> None:
        assert self._child.stdin
        with suppress(BrokenPipeError):
            self._child.stdin.close()

    def _send(self, line: bytes) -> None:
        assert self._child.stdin
        with suppress(BrokenPipeError, ValueError):  # the client, or our end of its pipe, is gone
            self._child.stdin.write(line + b"\n")
            self._child.stdin.flush()


def _answer(answer: ClientMessage) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
    sys.stdout.buffer.flush()


def _report_progress(done: int, total: int) -> None:
    # Nothing is sent during a point, so a readable stdin is a closed one.
    if select.select([sys.stdin], [], [], 0)[0]:
        sys.exit()
    _answer(ClientMessage(progress=(done, total)))


def _wait_after_warmup() -> None:
    """The engines' counters are read while no request is in flight."""
    _answer(ClientMessage(warmed_up=True))
    if not sys.stdin.buffer.readline():
        sys.exit()


def main() -> None:
    decoder: msgspec.json.Decoder[PrepareRequest | MeasureRequest] = msgspec.json.Decoder(
        PrepareRequest | MeasureRequest
    )
    observer = Observer(
        progress=_report_progress,
        warmed_up=_wait_after_warmup,
        silent=lambda seconds: _answer(ClientMessage(silent_s=seconds)),
    )
    for line in sys.stdin.buffer:
        request, records = decoder.decode(line), None
        try:
            if isinstance(request, PrepareRequest):
                client = Client(
                    request.endpoint,
                    lm_eval=request.lm_eval,
                    aiperf=request.aiperf,
                    eval_log=request.eval_log,
                    offline=True,
                )
                client.prepare(request.points)
            else:
                records = client.run_point(request.point, request.options, observer)
            _answer(ClientMessage(records=records))
        except ServemakeError as error:
            _answer(ClientMessage(error=str(error)))


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        main()
