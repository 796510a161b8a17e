"""The load client in a process of its own, on the node that the recipe names.

It takes one request a line on stdin and answers on stdout, so it works through srun too.
"""

import select
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import msgspec
from msgspec import Struct

from servemake.errors import LaunchError, ServemakeError
from servemake.measure.endpoint import Endpoint
from servemake.planning.points import Load, Point
from servemake.store.records import Records


class Prepare(Struct, tag=True):
    endpoint: Endpoint
    points: list[Point]


class Take(Struct, tag=True):
    endpoint: Endpoint
    point: Point
    salt: str
    stall_timeout_s: float
    give_up_above: float


class Answer(Struct, omit_defaults=True):
    progress: tuple[int, int] | None = None
    records: Records | None = None
    error: str | None = None


class Client:
    def __init__(self, command: Sequence[str], env: Mapping[str, str]) -> None:
        self._child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=env, start_new_session=True
        )

    def ask(self, request: Prepare | Take, progress: Callable[[int, int], None]) -> Records | None:
        assert self._child.stdin and self._child.stdout
        with suppress(BrokenPipeError):
            self._child.stdin.write(msgspec.json.encode(request) + b"\n")
            self._child.stdin.flush()
        for line in self._child.stdout:
            if not line.startswith(b"{"):  # a site's prolog may write here
                continue
            answer = msgspec.json.decode(line, type=Answer)
            if answer.error:
                raise LaunchError(f"The load client failed: {answer.error}")
            if not answer.progress:
                return answer.records
            progress(*answer.progress)
        raise LaunchError(f"The load client ended with status {self._child.wait()}.")

    def close(self) -> None:
        assert self._child.stdin
        with suppress(BrokenPipeError):
            self._child.stdin.close()


def _answer(answer: Answer) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
    sys.stdout.buffer.flush()


def _report_progress(done: int, total: int) -> None:
    # Nothing is sent during a point, so a readable stdin is a closed one.
    if select.select([sys.stdin], [], [], 0)[0]:
        sys.exit()
    _answer(Answer(progress=(done, total)))


def _serve(request: Prepare | Take) -> Records | None:
    from servemake.measure.load import prepare, run_load

    if isinstance(request, Prepare):
        prepare(request.endpoint, [point for point in request.points if isinstance(point, Load)])
        return None
    assert isinstance(request.point, Load)
    return run_load(
        request.endpoint,
        request.point,
        salt=request.salt,
        progress=_report_progress,
        stall_timeout_s=request.stall_timeout_s,
        give_up_above=request.give_up_above,
    )


def main() -> None:
    decoder: msgspec.json.Decoder[Prepare | Take] = msgspec.json.Decoder(Prepare | Take)
    for line in sys.stdin.buffer:
        try:
            _answer(Answer(records=_serve(decoder.decode(line))))
        except ServemakeError as error:
            _answer(Answer(error=str(error)))


if __name__ == "__main__":
    with suppress(BrokenPipeError):
        main()
