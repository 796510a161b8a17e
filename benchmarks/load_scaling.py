"""Finds the events/s that 1, 2 and 4 processes of the load client hold. Needs many cores.

    python -m benchmarks.load_scaling --pacer pacer.c
    python -m benchmarks.load_scaling --pacer pacer.c --streams 65536 --tokenizer gpt2

With --streams, it holds that many streams at once, and compares its TPOT with the pacers' truth.
Several pacers share one port. A rate is held if the point is valid and its median and p99 TPOT
are within 1% of the pacers' schedule.
"""

import argparse
import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.load_client import allow_many_files, print_row, read_truth, serve
from benchmarks.load_peers import beside_pacers_count
from servemake.client.endpoint import Endpoint
from servemake.client.load.run import run_load
from servemake.client.prompts.tokenizer import resolve_tokenizer
from servemake.client.run_options import RunOptions
from servemake.formats.points import Load
from servemake.metrics.summary import summarize
from servemake.metrics.verdict import judge

STREAMS = 2048
REQUEST_MS = 5000
EVENTS_PER_S = (100_000, 200_000, 300_000, 400_000, 600_000, 800_000, 1_200_000, 1_600_000)
LATENCIES = ("TTFT p50 ms (true)", "TPOT p50 ms (true)", "TPOT p99 ms (true)")
SHARE_THE_PORT = """
#define _GNU_SOURCE
#include <sys/socket.h>
#undef SO_REUSEADDR
#define SO_REUSEADDR SO_REUSEPORT
"""


@contextmanager
def sharing_a_port(pacer, pacers, itl_ms):
    with ExitStack() as stack:
        url = stack.enter_context(serve(pacer, "--itl-ms", itl_ms))
        for _ in range(pacers - 1):
            stack.enter_context(serve(pacer, "--itl-ms", itl_ms, "--port", url.split(":")[-1]))
        yield url


def many_streams(pacer, pacers, streams, itl_ms, tokenizer, processes):
    """Each slot sends two requests of 20 s."""
    point = Load(isl=1024, osl=round(20_000 / itl_ms), concurrency=streams, requests=2 * streams)
    with sharing_a_port(pacer, pacers, itl_ms) as url:
        endpoint = Endpoint(url=url, model="pacer", tokenizer=tokenizer)
        records = run_load(endpoint, point, RunOptions(), processes=processes)
        # The kernel gives each question to one of the pacers.
        answers = (read_truth(url) for _ in range(40 * pacers))
        truths = {str(one): one for one in answers}.values()
    metrics, client = summarize(point, records), records.client

    def true(latency, rank):
        values = [one[latency][rank] for one in truths]
        return f"({min(values):.2f} to {max(values):.2f})"

    print_row(
        f"{client.peak_concurrency:,}",
        client.processes,
        f"{sum(one['completed'] for one in truths):,} of {point.requests:,}",
        f"{client.events / metrics.duration_s:,.0f}",
        f"{client.cpu_s / client.events * 1e6:.2f}",
        f"{metrics.ttft_p50_ms:.1f} {true('ttft_ms', 'p50')}",
        f"{metrics.tpot_p50_ms:.2f} {true('tpot_ms', 'p50')}",
        f"{metrics.tpot_p99_ms:.2f} {true('tpot_ms', 'p99')}",
        beside_pacers_count(judge(point, records)) or "valid",
    )


def holds(pacer, pacers, processes, events_per_s):
    itl_ms = STREAMS / events_per_s * 1000
    point = Load(
        isl=1024,
        osl=round(REQUEST_MS / itl_ms),
        concurrency=STREAMS,
        warmup=STREAMS,
        requests=2 * STREAMS,
    )
    with sharing_a_port(pacer, pacers, itl_ms) as url:
        records = run_load(
            Endpoint(url=url, model="pacer"), point, RunOptions(), processes=processes
        )
    metrics, client = summarize(point, records), records.client
    error = max(abs(tpot / itl_ms - 1) for tpot in (metrics.tpot_p50_ms, metrics.tpot_p99_ms))
    reasons = judge(point, records)
    print_row(
        processes,
        f"{events_per_s:,}",
        f"{client.events / metrics.duration_s:,.0f}",
        f"{client.cpu_s / client.events * 1e6:.2f}",
        f"{error:.1%}",
        "; ".join(reasons) or "valid",
    )
    return error < 0.01 and not reasons


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pacer", type=Path, default=Path("../shared/tools/pacer.c"))
    parser.add_argument("--pacers", type=int, default=max(1, os.cpu_count() - 4))
    parser.add_argument("--streams", type=int)
    parser.add_argument("--itl-ms", type=float, default=250, help="with --streams")
    parser.add_argument("--processes", type=int, help="with --streams")
    parser.add_argument("--tokenizer", help="with --streams")
    arguments = parser.parse_args()
    allow_many_files()
    with tempfile.TemporaryDirectory() as scratch:
        header, pacer = Path(scratch, "share.h"), Path(scratch, "pacer")
        header.write_text(SHARE_THE_PORT)
        subprocess.run(["cc", "-O2", "-include", header, "-o", pacer, arguments.pacer], check=True)
        if arguments.streams:
            print_row("Peak", "Processes", "Done", "Events/s", "µs/event", *LATENCIES, "Verdict")
            tokenizer = resolve_tokenizer(None, arguments.tokenizer)
            load = arguments.streams, arguments.itl_ms, tokenizer, arguments.processes
            many_streams(pacer, arguments.pacers, *load)
            return
        print_row("Processes", "Offered events/s", "Received", "µs/event", "TPOT error", "Verdict")
        rates = list(EVENTS_PER_S)
        for processes in 1, 2, 4:
            while rates and holds(pacer, arguments.pacers, processes, rates[0]):
                rates.pop(0)


if __name__ == "__main__":
    main()
