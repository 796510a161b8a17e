"""A map over child processes. Snakemake's threads rule out fork, and spawn reruns its script."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from servemake.errors import ServemakeError

T = TypeVar("T")
R = TypeVar("R")
_MOST_PROCESSES = 8  # this runs on login nodes


def spread(function: Callable[[T], R], tasks: Sequence[T], *, least_each: int) -> list[R]:
    """least_each is the number of tasks that repays the start of a process."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    count = min(cores, _MOST_PROCESSES, len(tasks) // least_each)
    if count < 2:
        return list(map(function, tasks))

    def in_child(first: int) -> list[R]:
        work = pickle.dumps((function, tasks[first::count]))
        command = [sys.executable, "-m", __name__]
        done = subprocess.run(command, input=work, stdout=subprocess.PIPE, check=True)
        results: list[R] | Exception = pickle.loads(done.stdout)
        if isinstance(results, Exception):
            raise results
        return results

    with ThreadPoolExecutor(count) as pool:
        shares = list(pool.map(in_child, range(count)))
    return [shares[index % count][index // count] for index in range(len(tasks))]


if __name__ == "__main__":
    given, share = pickle.load(sys.stdin.buffer)
    try:
        pickle.dump(list(map(given, share)), sys.stdout.buffer)
    except (ServemakeError, OSError) as error:
        pickle.dump(error, sys.stdout.buffer)
