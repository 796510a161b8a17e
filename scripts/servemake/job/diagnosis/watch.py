"""Collects the evidence that a job must end, and says why.

An exit is evidence. A log line only makes its process a suspect, because engines also print the
errors that they have caught. A suspect shortens each wait, and explains a failure if one follows.
"""

import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from servemake.errors import LaunchError
from servemake.formats.results import Diagnosis
from servemake.job.diagnosis.signatures import Signature

T = TypeVar("T")

# Long enough for the process that failed first to be heard from, after its victim was.
HEARING_S = 0.5
TRACEBACK_S = 2  # a process that logs something new later than this has lived through its error
DYING_S = 120  # one that still does so after this long will not die of that error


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
    at: float = field(default_factory=time.monotonic)


class Watch:
    def __init__(self) -> None:
        self.last_progress = time.monotonic()
        self.suspects: dict[str, float] = {}  # when each process logged a fatal line
        self._events: list[Event] = []
        self._verdict: Diagnosis | None = None
        self._alarm = threading.Event()

    def report(self, event: Event, *, fatal: bool) -> None:
        self._events.append(event)
        if fatal:
            self._alarm.set()

    def suspect(self, process: str) -> None:
        self.suspects[process] = time.monotonic()

    def note_new_line(self, process: str) -> None:
        """Tells that a process has logged something that it had not logged before."""
        now = time.monotonic()
        if now - self.suspects.get(process, now) > TRACEBACK_S:
            self.suspects.pop(process, None)
        for event in list(self._events):
            is_survived = event.process == process and now - event.at > DYING_S
            if is_survived and event.signature and event.signature.fatal:
                with suppress(ValueError):  # another thread has just forgotten all events
                    self._events.remove(event)

    def logged_cause(self) -> Diagnosis | None:
        """Returns the diagnosis of the fatal lines since the deployment last served well."""
        fatal = [event for event in self._events if event.signature and event.signature.fatal]
        return _diagnose(fatal) if fatal else None

    def end(self, diagnosis: Diagnosis) -> None:
        """Ends the job for a reason that lies outside its processes."""
        self._verdict = self._verdict or diagnosis
        self._alarm.set()

    def reset(self) -> None:
        """Forgets the processes of a start that is tried again."""
        self._events.clear()
        self.suspects.clear()
        self.last_progress = time.monotonic()
        if not self._verdict:
            self._alarm.clear()

    def forget_hints(self) -> None:
        """Forgets the lines that a deployment has lived through: they explain no later failure."""
        if not self._alarm.is_set():
            self._events.clear()
            self.suspects.clear()

    def pause(self, seconds: float = 0) -> None:
        if self._alarm.wait(seconds):
            time.sleep(HEARING_S)
            raise Failure(self._verdict or _diagnose(self._events))

    def during(self, step: Callable[[], T], give_up: Callable[[], T | None] = lambda: None) -> T:
        """Runs a step, but stops waiting once the job has failed or `give_up` has a result."""
        outcome = in_background(step)
        while not wait([outcome], 0.05).done:
            self.pause()
            if (result := give_up()) and not outcome.done():
                return result
        if outcome.exception():
            self.pause(HEARING_S)
        return outcome.result()

    def explain(self, symptom: Diagnosis) -> Failure:
        """Returns the failure for a symptom, with what the logs say about it."""
        if not self._events:
            return Failure(symptom)
        hint = _diagnose(self._events)
        return Failure(
            Diagnosis(
                cause=f"{symptom.cause} {hint.cause}",
                process=hint.process,
                log_lines=hint.log_lines,
                advice=hint.advice,
                outlook=hint.outlook if hint == self.logged_cause() else "unknown",
            )
        )


def in_background(step: Callable[[], T]) -> Future[T]:
    """Unlike a pool's thread, this one does not keep the job from ending if its step hangs."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(step())
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def _diagnose(events: list[Event]) -> Diagnosis:
    first = _culprit(list(events))
    own = [event for event in events if event.process == first.process]
    known = sorted((e for e in own if e.signature), key=lambda e: _weakness(e.signature))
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


def _weakness(signature: Signature | None) -> tuple[bool, bool]:
    return (signature.victim, not signature.fatal) if signature else (False, False)


def _culprit(events: list[Event]) -> Event:
    victims = {event.process for event in events if event.signature and event.signature.victim}

    def innocence(event: Event) -> tuple[bool, bool]:
        victim, harmless = _weakness(event.signature)
        return harmless, victim or (not event.signature and event.process in victims)

    return min(events, key=innocence)


def _ending(status: int) -> str:
    number = -status if status < 0 else status - 128
    if number in signal.Signals._value2member_map_:
        return f"was killed by {signal.Signals(number).name}"
    return f"exited with status {status}"
