"""Notices that a job must end, and says why."""

import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import TypeVar

from servemake.errors import LaunchError
from servemake.formats.results import Diagnosis
from servemake.job.diagnosis.signatures import Signature

T = TypeVar("T")

# Long enough for the process that failed first to be heard from, after its victim was.
HEARING_S = 0.5


class Failure(LaunchError):
    def __init__(self, diagnosis: Diagnosis) -> None:
        super().__init__(diagnosis.cause)
        self.diagnosis = diagnosis


@dataclass(frozen=True)
class Event:
    """A process has ended, or has logged a line that we know."""

    process: str
    lines: Callable[[], list[str]]
    signature: Signature | None = None
    exit_status: int | None = None


class Watch:
    def __init__(self) -> None:
        self.last_progress = time.monotonic()
        self._events: list[Event] = []
        self._verdict: Diagnosis | None = None
        self._alarm = threading.Event()

    def report(self, event: Event, *, fatal: bool) -> None:
        self._events.append(event)
        if fatal:
            self._alarm.set()

    def end(self, diagnosis: Diagnosis) -> None:
        """Ends the job for a reason that lies outside its processes."""
        self._verdict = self._verdict or diagnosis
        self._alarm.set()

    def reset(self) -> None:
        """Forgets the processes of a start that is tried again."""
        self._events.clear()
        self.last_progress = time.monotonic()
        if not self._verdict:
            self._alarm.clear()

    def forget_hints(self) -> None:
        """What a deployment has lived through does not explain a later failure."""
        if not self._alarm.is_set():
            self._events.clear()

    def pause(self, seconds: float = 0) -> None:
        if self._alarm.wait(seconds):
            time.sleep(HEARING_S)
            raise Failure(self._verdict or _diagnose(self._events))

    def during(self, step: Callable[[], T]) -> T:
        """Runs a step, but does not wait for it once the job has failed."""
        outcome: Future[T] = Future()
        done = threading.Event()

        def run() -> None:
            try:
                outcome.set_result(step())
            except Exception as error:
                outcome.set_exception(error)
            done.set()

        threading.Thread(target=run, daemon=True).start()
        while not done.wait(0.05):
            self.pause()
        if outcome.exception():
            self.pause(HEARING_S)
        return outcome.result()

    def explain(self, symptom: Diagnosis) -> Failure:
        """Adds to a symptom what the logs say about it."""
        if not self._events:
            return Failure(symptom)
        hint = _diagnose(self._events)
        return Failure(
            Diagnosis(
                cause=f"{symptom.cause} {hint.cause}",
                process=hint.process,
                log_lines=hint.log_lines,
                advice=hint.advice,
            )
        )


def _diagnose(events: list[Event]) -> Diagnosis:
    first = _culprit(list(events))
    own = [event for event in events if event.process == first.process]
    known = sorted((e for e in own if e.signature), key=lambda e: _standing(e.signature))
    if known and (signature := known[0].signature):
        return Diagnosis(
            cause=f"{first.process} {signature.cause}.",
            process=first.process,
            log_lines=known[0].lines(),
            advice=signature.advice,
            outlook=signature.outlook,
        )
    return Diagnosis(
        cause=f"{first.process} {_ending(first.exit_status or 0)}.",
        process=first.process,
        log_lines=first.lines(),
        advice="Read its log, and try again if the node was at fault.",
    )


def _standing(signature: Signature | None) -> tuple[bool, bool]:
    return (signature.victim, not signature.fatal) if signature else (False, False)


def _culprit(events: list[Event]) -> Event:
    victims = {event.process for event in events if event.signature and event.signature.victim}

    def innocence(event: Event) -> tuple[bool, bool]:
        victim, harmless = _standing(event.signature)
        return harmless, victim or (not event.signature and event.process in victims)

    return min(events, key=innocence)


def _ending(status: int) -> str:
    number = -status if status < 0 else status - 128
    if number in signal.Signals._value2member_map_:
        return f"was killed by {signal.Signals(number).name}"
    return f"exited with status {status}"
