"""Counts the false alarms of `servemake compare`, and the slowdowns that it catches.

    python -m benchmarks.noise FOLDER

FOLDER holds stored attempts, such as a study's results/. If it does not exist, 21 runs on
llama-server fill it first (see envs/install-llama.sh).

Each run of a point is compared with the next run of that point. For the slowdown, all the times
of that next run are stretched by 10%: the noise is the engine's own, and the slowdown is planted.
"""

import argparse
import secrets
from collections import defaultdict
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median, stdev

from msgspec.structs import replace

from benchmarks.load_engine import MODEL, llama_server
from servemake.analysis.compare import compare
from servemake.client.endpoint import Endpoint
from servemake.client.load.run import run_load
from servemake.client.run_options import RunOptions
from servemake.formats.imports import Setup
from servemake.formats.points import Load
from servemake.formats.results import Measurement
from servemake.metrics.rows import load_row, with_derived_values
from servemake.metrics.settings import ReportSettings
from servemake.metrics.summary import successes
from servemake.metrics.tables import Series
from servemake.metrics.verdict import judge
from servemake.store import files

COMPARISONS = 20
SLOWDOWN = 1.1
SETTINGS, SETUP = ReportSettings(), Setup(gpus=1)


def measure(folder):
    point = Load(isl=16, osl=8, concurrency=2, requests=20, warmup=4)
    with llama_server() as url:
        endpoint = Endpoint(url=url, model=MODEL.name, tokenizer=MODEL)
        for number in range(COMPARISONS + 1):
            stored = Measurement(
                deployment_key="llama-server",
                point=point,
                job="",
                records=run_load(endpoint, point, RunOptions(salt=secrets.token_hex())),
                measured_at=datetime.now(UTC),
            )
            files.save(folder / f"{number}.json.gz", stored)


def stored_runs(folder):
    stored = [files.load(path, Measurement) for path in folder.rglob("*.json.gz")]
    runs = defaultdict(list)
    for one in sorted(stored, key=lambda one: one.measured_at):
        if isinstance(one.point, Load) and not one.faults:
            runs[one.deployment_key, replace(one.point, repeat=0, seed=0)].append(one.records)
    return runs


def stretched(records, factor):
    columns = ("sent_s", "first_token_s", "last_token_s")
    times = {name: [at and at * factor for at in getattr(records, name)] for name in columns}
    return replace(records, **times)


def as_series(point, records):
    row = with_derived_values(
        load_row(point, records, successes(records), [], SETTINGS), SETUP, SETTINGS
    )
    return Series(name="", setup=SETUP, rows=[row])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="It holds stored attempts, at any depth.")
    if not (folder := parser.parse_args().folder).exists():
        measure(folder)
    print("| Deployment | Concurrency | Scatter of runs | Noise allowed | False alarms | Caught |")
    print("|---|--:|--:|--:|--:|--:|")
    for (name, point), runs in stored_runs(folder).items():
        if len(valid := [records for records in runs if not judge(point, records)]) < 2:
            continue
        plain = [as_series(point, records) for records in valid]
        slowed = [as_series(point, stretched(records, SLOWDOWN)) for records in valid]
        same = [compare(*pair, SETTINGS.noise_percent) for pair in pairwise(plain)]
        worse = [compare(*p, SETTINGS.noise_percent) for p in zip(plain, slowed[1:], strict=False)]
        rates = [series.rows[0].values["steady_output_tok_s"] for series in plain]
        allowed = median(one.matches[0].throughput.noise_percent for one in same)
        print(
            f"| {name} | {point.concurrency} | {stdev(rates) / fmean(rates):.1%} | {allowed:.1f}% "
            f"| {sum(one.regressed for one in same)} of {len(same)} "
            f"| {sum(one.regressed for one in worse)} of {len(worse)} |"
        )


if __name__ == "__main__":
    main()
