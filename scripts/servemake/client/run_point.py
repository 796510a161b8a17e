"""Measures one point on an endpoint. A job and the command line both measure through `Client`."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from servemake.client.endpoint import Endpoint
from servemake.client.run_options import Observer, RunOptions
from servemake.errors import InputError
from servemake.formats.points import Aiperf, Eval, Load, Needle, Point
from servemake.formats.records import (
    CommandRecords,
    EvalRecords,
    LoadRecords,
    NeedleRecords,
    Records,
)

if TYPE_CHECKING:
    from servemake.client.accuracy.evals import Evaluator

WRONG_CPU = (
    "lm-eval's Python does not run on the client's node, which may have another CPU, and no other "
    "could be installed there. Run `servemake gsm8k` once on such a node that has a network"
)


class Client:
    """Keeps what several points share, such as a loaded lm-eval task.

    Each kind of point imports its code when it is first used, so that commands start quickly.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        *,
        processes: int | None = None,
        lm_eval: str | None = None,
        aiperf: str | None = None,
        eval_log: str = os.devnull,
        offline: bool = False,
    ) -> None:
        self.endpoint = endpoint
        self._processes = processes
        self._lm_eval, self._eval_log, self._offline = lm_eval, eval_log, offline
        self._aiperf = aiperf
        self._evaluators: dict[str, Evaluator] = {}
        self._measured: set[Load] = set()
        self._runners: dict[type, Callable[[Any, RunOptions, Observer], Records]] = {
            Load: self._run_load,
            Needle: self._run_needle,
            Eval: self._run_eval,
            Aiperf: self._run_aiperf,
        }

    def prepare(self, points: Iterable[Point]) -> None:
        """Does the work that needs no server, so that it neither delays nor disturbs a point."""
        from servemake.client.load.run import prepare

        points = list(points)
        loads = [point.sent_load for point in points if point.sent_load]
        prepare(self.endpoint, loads, processes=self._processes)
        for point in points:
            if isinstance(point, Eval) and not point.rehearsed:
                self._evaluator(point)

    def run_point(self, point: Point, options: RunOptions, observer: Observer) -> Records:
        return self._runners[type(point)](point, options, observer)

    def close(self) -> None:
        while self._evaluators:
            self._evaluators.popitem()[1].close()

    def _run_load(self, point: Load, options: RunOptions, observer: Observer) -> LoadRecords:
        from servemake.client.load.run import run_load

        is_warm = (first_run := replace(point, repeat=0)) in self._measured
        self._measured.add(first_run)
        options = replace(options, steady_s=0) if is_warm else options
        return run_load(self.endpoint, point, options, observer, self._processes)

    def _run_aiperf(self, point: Aiperf, options: RunOptions, observer: Observer) -> CommandRecords:
        from servemake.client.aiperf import run_aiperf
        from servemake.client.tools import AIPERF

        assert self._aiperf
        python = AIPERF.python_for_this_machine(self._aiperf)
        folder = Path(options.folder)
        return run_aiperf(python, self.endpoint, point, options.salt, folder, observer)

    def _run_needle(self, point: Needle, options: RunOptions, _: Observer) -> NeedleRecords:
        from servemake.client.accuracy.needle import run_needle

        return run_needle(self.endpoint, point, options.stall_timeout_s)

    def _run_eval(self, point: Eval, options: RunOptions, observer: Observer) -> EvalRecords:
        if point.rehearsed:
            from servemake.client.http.single_request import ask

            reply = ask(self.endpoint, "What is 2 + 2?", 16, options.stall_timeout_s, chat=True)
            return EvalRecords(error=reply.error)
        if not (evaluator := self._evaluator(point)):
            return EvalRecords(error=WRONG_CPU)
        records = evaluator.run(self.endpoint, point, observer.progress)
        if records.error:
            self._evaluators.pop(point.task).close()
        return records

    def _evaluator(self, point: Eval) -> "Evaluator | None":
        """Returns None if this machine can neither run lm-eval's Python nor install its own."""
        from servemake.client.accuracy.evals import Evaluator
        from servemake.client.tools import LM_EVAL

        if point.task not in self._evaluators:
            assert self._lm_eval
            try:
                self._lm_eval = LM_EVAL.python_for_this_machine(self._lm_eval)
            except InputError:
                return None
            with Path(self._eval_log).open("ab") as log:
                evaluator = Evaluator(self._lm_eval, point, log, offline=self._offline)
            self._evaluators[point.task] = evaluator
            evaluator.wait_until_loaded()
        return self._evaluators[point.task]
