"""Starts a job's scripts, keeps their logs, and stops them."""

import math
import re
import subprocess
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from io import TextIOWrapper

from servemake.cluster.scripts.render import STARTING
from servemake.job.diagnosis.exceptions import disk_failure
from servemake.job.diagnosis.signatures import Signature, recognise
from servemake.job.diagnosis.watch import DYING_S, Event, Watch
from servemake.masking.logs import secret_mask
from servemake.planning.plan import LogRules, Process
from servemake.store.layout import JobFolder

SHOWN_LINES = 20
LONGEST_LINE = 1 << 16
GUARD_S = 5  # guard.sh kills its script 3 s after asking it to end
# What differs between the lines of a process that only says, again and again, that it waits.
_CLOCK = re.compile(
    r"\d+:\d\d:\d\d([.,]\d+)?|\d{4}-\d\d-\d\d|(?<=\d):\d{4,5}\b|\b\d+(\.\d+)? ?(m?s|sec\w*)\b"
)
DEFAULT_RULES = LogRules()


class Running:
    def __init__(
        self,
        process: Process,
        folder: JobFolder,
        env: Mapping[str, str],
        watch: Watch,
        rules: LogRules = DEFAULT_RULES,
    ) -> None:
        self.process = process
        self._rules = rules
        self._watch = watch
        self._tail: deque[str] = deque(maxlen=SHOWN_LINES)
        self._seen: deque[str] = deque(maxlen=200)
        self._reported: dict[Signature, float] = {}
        self._stopping = self._is_past_setup = False
        self._log = folder.process_log(process.name).open("ab", buffering=0)
        # Its own session keeps a terminal's Ctrl-C from looking like a failure of the process.
        self._child = subprocess.Popen(
            ["bash", folder.scripts / "start" / f"{process.name}.sh"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=env,
            start_new_session=True,
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        threading.Thread(target=self._report_exit, daemon=True).start()

    def last_lines(self) -> list[str]:
        return list(self._tail)

    def wait(self) -> int:
        status = self._child.wait()
        self._reader.join(2)
        return status

    def ask_to_stop(self) -> None:
        self._stopping = True
        assert self._child.stdin
        self._child.stdin.close()

    def end_by(self, deadline: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._child.wait(max(deadline - time.monotonic(), 0))
        self._child.terminate()

    def _report_exit(self) -> None:
        status = self._child.wait()
        if self.process.critical and self.process.kind != "client" and not self._stopping:
            event = Event(self.process.name, self.last_lines, exit_status=status)
            self._watch.report(event, fatal=True)

    def _read(self) -> None:
        assert self._child.stdout
        mask = secret_mask()
        # Universal newlines make each step of a progress bar a line.
        with TextIOWrapper(self._child.stdout, "utf-8", "replace") as output, self._log:
            while line := mask(output.readline(LONGEST_LINE)):
                try:
                    self._log.write(line.encode())
                except OSError as error:
                    self._watch.end(disk_failure(error))
                if line.strip() and not self._stopping:
                    self._examine(line.rstrip()[:1000])

    def _examine(self, line: str) -> None:
        if line == STARTING:
            self._is_past_setup = True
            self._reported.clear()
            return
        self._tail.append(line)
        timeless = _CLOCK.sub("", line)
        if is_new := timeless not in self._seen:
            self._seen.append(timeless)
            if self.process.kind == "worker" or self.process.prepared:
                self._watch.last_progress = time.monotonic()
        if self.process.kind == "client":
            return
        name, matters = self.process.name, self.process.critical and self._is_past_setup
        if matters and (own := _recipes_signature(line, self._rules)):
            self._watch.report(Event(name, self.last_lines().copy, own), fatal=True)
        elif signature := recognise(line):
            self._report(signature, trusted=matters and self._rules.known_lines_count)
        elif is_new and " HTTP/1." not in line:  # a dead engine's web server logs requests too
            self._watch.note_new_line(name)

    def _report(self, signature: Signature, *, trusted: bool) -> None:
        if signature.fatal and trusted:
            self._watch.suspect(self.process.name)
        # Each kind of line is kept once, and again when the first would have been forgotten.
        if time.monotonic() - self._reported.get(signature, -math.inf) > DYING_S / 2:
            self._reported[signature] = time.monotonic()
            kept = signature if trusted else replace(signature, fatal=False)
            self._watch.report(Event(self.process.name, self.last_lines().copy, kept), fatal=False)

    def forget_log_lines(self) -> None:
        self._reported.clear()


def _recipes_signature(line: str, rules: LogRules) -> Signature | None:
    for pattern in rules.fatal_patterns:
        if re.search(pattern, line):
            advice = "Read its log, or change health_check.extra_fatal_log_patterns."
            return Signature(pattern, f"logged a line that matches {pattern!r}", advice)
    return None


def stop_all(running: Iterable[Running]) -> None:
    processes = list(running)
    for process in processes:
        process.ask_to_stop()
    deadline = time.monotonic() + GUARD_S
    for process in processes:
        process.end_by(deadline)
