"""Spreads work over processes, where there is enough of it to repay their start."""

import atexit
import os
import signal
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from threading import Lock
from typing import TypeVar

from servemake.garbage import collect_garbage_seldom

T = TypeVar("T")
R = TypeVar("R")
_MOST_PROCESSES = 8  # this runs on login nodes
# Without the padding, malloc gives each point's memory back to the kernel and fetches it again.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_TOP_PAD_": "16000000"}
_ONE_AT_A_TIME = Lock()  # threads that compute side by side only slow each other down
_pools: dict[int, Executor] = {}  # by their number of processes


def processes_for(tasks: int, least_each: int) -> int:
    """`least_each` is the number of tasks that repays the start of a process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_PROCESSES, tasks // least_each)


def spread(function: Callable[[T], R], tasks: Sequence[T], processes: int) -> list[R]:
    """Maps a function over tasks. Later calls, also from other threads, share the processes."""
    with _ONE_AT_A_TIME:
        if processes < 2:
            return list(map(function, tasks))
        if processes > max(_pools, default=0):
            _pools[processes] = _start_pool(processes)
        pool = _pools[max(_pools)]
    return list(pool.map(function, tasks))


def prepare_processes(function: Callable[[], None]) -> None:
    """Has the processes that are idle call this function, and does not wait for them."""
    for _ in range(size := max(_pools, default=0)):
        _pools[size].submit(function)


def _start_pool(processes: int) -> Executor:
    # Snakemake's threads rule out fork, and multiprocessing's spawn would run its script again.
    from loky import ProcessPoolExecutor

    pool: Executor = ProcessPoolExecutor(processes, initializer=_start_process, env=_ENVIRONMENT)
    atexit.register(pool.shutdown)  # or its finalizer fails while Python shuts down
    collect_garbage_seldom()
    return pool


def _start_process() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    collect_garbage_seldom()
