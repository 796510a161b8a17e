"""Runs a phase in as many processes as its concurrency calls for."""

import gc
import math
import os
import resource
import signal
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, wait

from servemake.client.http.sockets import Sockets
from servemake.client.load.scoreboard import FORK, Scoreboard
from servemake.client.load.sender import LoadPhase, Sender
from servemake.errors import EndpointError, InputError

_STREAMS_PER_PROCESS = 256
_MAX_PROCESSES = 16
_SPARE_FILES = 64
_PROGRESS_EVERY_S = 0.2


@dataclass
class PhaseResult:
    scoreboard: Scoreboard
    processes: int
    cpu_s: float = 0.0
    gaps_us: Counter[int] = field(default_factory=Counter)


def process_count(concurrency: int) -> int:
    """The client takes at most half of the cores, as a router usually shares its machine."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wanted = math.ceil(concurrency / _STREAMS_PER_PROCESS)
    return max(1, min(wanted, (cores or 1) // 2, _MAX_PROCESSES))


def raise_file_limit(concurrency: int, processes: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    # Children inherit the files that are open here.
    needed = math.ceil(concurrency / processes) + len(os.listdir("/dev/fd")) + _SPARE_FILES  # noqa: PTH208
    if hard != resource.RLIM_INFINITY and needed > hard:
        raise InputError(
            f"Concurrency {concurrency} needs {needed} open files, but the hard limit "
            f"(ulimit -Hn) is {hard}. Raise that limit, or lower the concurrency."
        )
    if soft != resource.RLIM_INFINITY and needed > soft:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))


def run_phase(
    phase: LoadPhase, sockets: Sockets, processes: int, progress: Callable[[int, float], None]
) -> PhaseResult:
    processes = min(processes, phase.concurrency)
    outcome = PhaseResult(Scoreboard(phase.requests, phase.concurrency, phase.limits), processes)
    children, pipes = [], []
    try:
        with outcome.scoreboard.lock:
            for rank in range(processes):
                slots = len(range(rank, phase.concurrency, processes))
                reader, writer = FORK.Pipe(duplex=False)
                child = FORK.Process(
                    target=_work,
                    args=(phase, outcome.scoreboard, sockets, slots, writer),
                    daemon=True,
                )
                child.start()
                writer.close()
                children.append(child)
                pipes.append(reader)
            outcome.scoreboard.started.value = time.monotonic() + 0.005
        while pipes:
            for pipe in wait(pipes, _PROGRESS_EVERY_S):
                assert isinstance(pipe, Connection)
                pipes.remove(pipe)
                _collect(pipe, outcome, sockets)
            progress(outcome.scoreboard.done.value, outcome.scoreboard.silent_s.value)
    finally:
        for child in children:
            child.kill()
            child.join()
    return outcome


def _work(
    phase: LoadPhase, scoreboard: Scoreboard, sockets: Sockets, slots: int, pipe: Connection
) -> None:
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()
    parent = os.getppid()
    Sender(phase, scoreboard, sockets, slots).run(lambda: os.getppid() != parent)
    if os.getppid() == parent:
        pipe.send((time.process_time(), sockets.gaps_us, sockets.tokens_per_event))


def _collect(pipe: Connection, outcome: PhaseResult, sockets: Sockets) -> None:
    try:
        with pipe:
            cpu_s, gaps_us, tokens_per_event = pipe.recv()
    except EOFError:
        raise EndpointError("A process of the load client died during the point.") from None
    outcome.cpu_s += cpu_s
    outcome.gaps_us += gaps_us
    if tokens_per_event:
        sockets.tokens_per_event = max(sockets.tokens_per_event or 1.0, tokens_per_event)
