"""Runs load clients against pacer, a server that knows what really happened.

    envs/install-load-clients.sh
    python -m benchmarks.load_client --pacer pacer.c --runs a,b

Prints one Markdown row per run and client.
"""

import argparse
import json
import os
import resource
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import psutil

from benchmarks.load_peers import CLIENTS, Run

RUNS = {
    "a": Run(64, 256),
    "b": Run(1024, 2048),
    "no-tokenizer": Run(64, 256, tokenizer=None),
    "long": Run(512, 2048, osl=1024),
    "8192": Run(8192, 24576, isl=8192, osl=128, itl_ms=125),
    "8192-staggered": Run(16384, 16384, isl=8192, osl=128, itl_ms=125, options="--rate 520"),
    "81920": Run(8192, 81920, isl=8192, osl=8, itl_ms=400),
}
HEADINGS = (
    "Run",
    "Client",
    "CPU s",
    "µs/event",
    "µs/event while streaming",
    "RSS MB",
    "First request s",
    "TTFT p50 ms (true + read lag)",
    "TPOT p50 ms (true)",
    "TPOT p99 ms (true)",
    "Peak streams",
)


@dataclass(frozen=True)
class Cost:
    started: float
    cpu_s: float
    rss_mb: float
    cpu_by_time: list[tuple[float, float]]


def build_pacer(source, folder):
    subprocess.run(["cc", "-O2", "-o", folder / "pacer", source], check=True)
    return folder / "pacer"


@contextmanager
def serve(pacer, *options):
    command = [pacer, "--port", "0", *map(str, options)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


def read_truth(url):
    with urlopen(f"{url}/truth") as response:
        return json.load(response)


def watch(command, folder):
    """CPU and peak memory of a whole process tree. Shared pages count once per process."""
    cpu_s, rss, started, samples = {}, 0, time.monotonic(), []
    with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
        root = psutil.Popen(command, cwd=folder, stdout=stdout, stderr=stderr)
    while not (ended := os.wait4(root.pid, os.WNOHANG))[0]:
        with suppress(psutil.NoSuchProcess):
            tree = [root, *root.children(recursive=True)]
            cpu_s |= {process.pid: sum(process.cpu_times()[:2]) for process in tree}
            rss = max(rss, sum(process.memory_info().rss for process in tree))
        samples.append((time.monotonic(), sum(cpu_s.values())))
        time.sleep(0.2)
    _, status, usage = ended
    if os.waitstatus_to_exitcode(status) not in (0, 1):
        raise SystemExit((folder / "stderr").read_text())
    # The kernel's total misses children that nobody waited for; the samples miss the last moment.
    total_s = max(usage.ru_utime + usage.ru_stime, sum(cpu_s.values()))
    return Cost(started, total_s, max(rss / 1e6, usage.ru_maxrss / 1e3), samples)


def measure(pacer, run, client, folder):
    command, report = CLIENTS[client]
    with serve(pacer, "--itl-ms", run.itl_ms) as url:
        cost = watch(command(url, run), folder)
        truth = read_truth(url)
    if truth["completed"] < run.requests:
        raise SystemExit(f"{client} left requests undone:\n{(folder / 'stderr').read_text()}")
    first = truth["first_request_monotonic_s"]
    times, cpu_s = zip(*cost.cpu_by_time, (time.monotonic(), cost.cpu_s), strict=True)
    before, after = np.interp([first, first + truth["duration_s"]], times, cpu_s)
    latencies = ["", "", ""]
    if told := report(folder):
        ttft, lag, tpot = truth["ttft_ms"], truth["read_lag_ms"], truth["tpot_ms"]
        latencies = [
            f"{told.ttft_p50_ms:.1f} ({ttft['p50']:.1f} + {lag['p50']:.1f})",
            f"{told.tpot_p50_ms:.2f} ({tpot['p50']:.2f})",
            f"{told.tpot_p99_ms:.2f} ({tpot['p99']:.2f})",
        ]
    return [
        f"{cost.cpu_s:.1f}",
        f"{cost.cpu_s / truth['events'] * 1e6:.1f}",
        f"{(after - before) / truth['events'] * 1e6:.1f}",
        f"{cost.rss_mb:.0f}",
        f"{truth['first_request_monotonic_s'] - cost.started:.2f}",
        *latencies,
        truth["peak_concurrency"],
    ]


def print_row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def allow_many_files():
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pacer", type=Path, default=Path("../shared/tools/pacer.c"))
    parser.add_argument("--runs", default="a,b", help=",".join(RUNS))
    parser.add_argument("--clients", default=",".join(CLIENTS), help="%(default)s")
    arguments = parser.parse_args()
    allow_many_files()
    print_row(*HEADINGS)
    print_row(*["---"] * len(HEADINGS))
    with tempfile.TemporaryDirectory() as scratch:
        pacer = build_pacer(arguments.pacer, Path(scratch))
        for name in arguments.runs.split(","):
            for client in arguments.clients.split(","):
                folder = Path(tempfile.mkdtemp(dir=scratch))
                print_row(name, client, *measure(pacer, RUNS[name], client, folder))


if __name__ == "__main__":
    main()
