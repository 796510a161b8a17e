"""The load client in a process of its own, on the node that the recipe names.

It takes one request a line on stdin and answers on stdout, so it works through srun too.
"""

import os
import select
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from servemake.client.accuracy.evals import Evaluator
from servemake.client.endpoint import Endpoint
from servemake.errors import LaunchError, ServemakeError
from servemake.formats.points import Eval, Limits, Load, Needle, Point
from servemake.formats.records import EvalRecords, Records


class PrepareRequest(Struct, tag=True):
    endpoint: Endpoint
    points: list[Point]
    lm_eval: str | None = None
    eval_log: str = os.devnull


class MeasureRequest(Struct, tag=True):
    endpoint: Endpoint
    point: Point
    salt: str
    stall_timeout_s: float
    give_up_above: float
    limits: Limits = ()


class ClientMessage(Struct, omit_defaults=True):
    progress: tuple[int, int] | None = None
    warmed_up: bool = False  # the client then waits for an empty line
    records: Records | None = None
    error: str | None = None


class ClientProcess:
    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, start_new_session=True
        )

    def ask(
        self,
        request: PrepareRequest | MeasureRequest,
        progress: Callable[[int, int], None],
        warmed_up: Callable[[], None] = lambda: None,
    ) -> Records | None:
        assert self._child.stdout
        self._send(msgspec.json.encode(request))
        for line in self._child.stdout:
            if not line.startswith(b"{"):  # a site's prolog may write here
                continue
            answer = msgspec.json.decode(line, type=ClientMessage)
            if answer.error:
                raise LaunchError(f"The load client failed: {answer.error}")
            if answer.warmed_up:
                warmed_up()
                self._send(b"")
            elif answer.progress:
                progress(*answer.progress)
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


class _Service:
    def __init__(self) -> None:
        self._evaluators: dict[str, Evaluator] = {}

    def serve(self, request: PrepareRequest | MeasureRequest) -> Records | None:
        from servemake.client.load.run import prepare, run_load

        if isinstance(request, PrepareRequest):
            self._setup = request
            prepare(request.endpoint, [one for one in request.points if isinstance(one, Load)])
            # While the model loads, so that lm-eval's start disturbs no point and delays none.
            for point in request.points:
                if isinstance(point, Eval) and not point.rehearsed:
                    self._evaluator(point).wait_until_loaded()
            return None
        if isinstance(request.point, Needle):
            from servemake.client.accuracy.needle import run_needle

            return run_needle(request.endpoint, request.point, request.stall_timeout_s)
        if isinstance(request.point, Eval):
            return self._evaluate(request, request.point)
        assert isinstance(request.point, Load)
        return run_load(
            request.endpoint,
            request.point,
            salt=request.salt,
            progress=_report_progress,
            warmed_up=_wait_after_warmup,
            stall_timeout_s=request.stall_timeout_s,
            give_up_above=request.give_up_above,
            limits=request.limits,
        )

    def _evaluate(self, request: MeasureRequest, point: Eval) -> EvalRecords:
        if point.rehearsed:
            from servemake.client.http.single_request import ask

            reply = ask(request.endpoint, "What is 2 + 2?", 16, request.stall_timeout_s, chat=True)
            return EvalRecords(error=reply.error)
        records = self._evaluator(point).run(request.endpoint, point, _report_progress)
        if records.error:
            self._evaluators.pop(point.task).close()
        return records

    def _evaluator(self, point: Eval) -> Evaluator:
        if point.task not in self._evaluators:
            assert self._setup.lm_eval
            with Path(self._setup.eval_log).open("ab") as log:
                evaluator = Evaluator(self._setup.lm_eval, point, log, offline=True)
            self._evaluators[point.task] = evaluator
        return self._evaluators[point.task]


def main() -> None:
    decoder: msgspec.json.Decoder[PrepareRequest | MeasureRequest] = msgspec.json.Decoder(
        PrepareRequest | MeasureRequest
    )
    service = _Service()
    for line in sys.stdin.buffer:
        try:
            _answer(ClientMessage(records=service.serve(decoder.decode(line))))
        except ServemakeError as error:
            _answer(ClientMessage(error=str(error)))


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        main()
