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

# A process that failed first may report that later than the processes which it took down.
CULPRIT_WAIT_S = 0.5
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
        self._outside_cause: Diagnosis | None = None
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
        self._outside_cause = self._outside_cause or diagnosis
        self._alarm.set()

    def end_on_signals(self, diagnosis: Diagnosis) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, lambda *_: self.end(diagnosis))

    def reset(self) -> None:
        """Forgets the processes of a start that is tried again."""
        self._events.clear()
        self.suspects.clear()
        self.last_progress = time.monotonic()
        if not self._outside_cause:
            self._alarm.clear()

    def forget_log_lines(self) -> None:
        """Forgets the lines that a deployment has lived through: they explain no later failure."""
        if not self._alarm.is_set():
            self._events.clear()
            self.suspects.clear()

    def pause(self, seconds: float = 0) -> None:
        """Sleeps, and raises a Failure as soon as the job must end."""
        if self._alarm.wait(seconds):
            time.sleep(CULPRIT_WAIT_S)
            raise Failure(self._outside_cause or _diagnose(self._events))

    def during(self, step: Callable[[], T], give_up: Callable[[], T | None] = lambda: None) -> T:
        """Runs a step, but stops waiting once the job has failed or `give_up` has a result."""
        outcome = in_background(step)
        while not wait([outcome], 0.05).done:
            self.pause()
            if (result := give_up()) and not outcome.done():
                return result
        if outcome.exception():
            self.pause(CULPRIT_WAIT_S)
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
    known = sorted((e for e in own if e.signature), key=lambda e: _doubts(e.signature))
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


def _doubts(signature: Signature | None) -> tuple[bool, bool]:
    """Returns whether a line only follows from another's failure, and whether it is harmless."""
    return (signature.victim, not signature.fatal) if signature else (False, False)


def _culprit(events: list[Event]) -> Event:
    """Returns the first event among those that are most likely the cause."""
    victims = {event.process for event in events if event.signature and event.signature.victim}

    def doubts(event: Event) -> tuple[bool, bool]:
        victim, harmless = _doubts(event.signature)
        return harmless, victim or (not event.signature and event.process in victims)

    return min(events, key=doubts)


def _ending(status: int) -> str:
    number = -status if status < 0 else status - 128
    if number in set(signal.Signals):
        return f"was killed by {signal.Signals(number).name}"
    return f"exited with status {status}"
