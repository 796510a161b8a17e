"""Compares the SLO search with doubling and bisecting, and with a dense grid.

python -m benchmarks.search [--deployments N] [--first-seed N] [--stray-share X] [--length]
python -m benchmarks.search --url URL --isl N --osl N --tpot-p95-ms MS
"""

import argparse
import secrets
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.serving_model import deployment, length_deployment
from servemake.cli.endpoint_session import discover
from servemake.client.load.run import run_load
from servemake.client.run_options import RunOptions
from servemake.formats.points import Limits, Load, Search
from servemake.formats.records import LoadRecords
from servemake.search.observations import Observation, observe
from servemake.search.run import run_search

GRID_STEP = 1.01
GRID_REACH = 1.15  # on each side of what bisecting found

Run = Callable[..., LoadRecords]


class Meter:
    def __init__(self, search: Search, run: Run) -> None:
        self.search, self.run, self.seconds = search, run, 0.0

    def take(self, point: Load, limits: Limits = ()) -> Observation:
        records = self.run(point, limits=limits)
        self.seconds += max(filter(None, records.last_token_s), default=0)
        return observe(self.search, point, None if any(records.errors) else records)

    def passes(self, level: int) -> bool:
        return self.take(self.search.at(level)).passes


class Result(NamedTuple):
    ours: int
    by_hand: int
    second_grid: int
    grid: int
    our_seconds: float
    hand_seconds: float


def by_hand(meter: Meter) -> int:
    low, high = meter.search.lowest - 1, meter.search.lowest
    while high < meter.search.highest and meter.passes(high):
        low, high = high, 2 * high
    while high > max(low + 1, low * 1.05):
        middle = (low + high) // 2
        low, high = (middle, high) if meter.passes(middle) else (low, middle)
    return low


def by_grid(meter: Meter, around: int) -> int:
    """Returns the highest load that passes two runs of three, trying one in each percent."""
    level, highest = max(1, int(around / GRID_REACH) - 1), 0
    while level <= min(max(around, highest) * GRID_REACH + 1, meter.search.highest):
        highest = level if sum(meter.passes(level) for _ in range(3)) > 1 else highest
        level = max(level + 1, int(level * GRID_STEP))
    return highest


def compare(search: Search, run: Run, grid_run: Run) -> Result:
    ours, hand, grid = Meter(search, run), Meter(search, run), Meter(search, grid_run)
    found = max(run_search(search, [], ours.take).found, default=0)
    bisected = by_hand(hand)
    around = bisected if grid_run is run else by_hand(grid)
    highest, again = by_grid(grid, around), by_grid(grid, around)
    return Result(found, bisected, again, highest, ours.seconds, hand.seconds)


def simulated(seed: int, stray_share: float = 0, *, length: bool = False) -> Result:
    """The grid is the truth, so it runs without strays."""
    shape, search = length_deployment(seed) if length else deployment(seed)
    random = np.random.default_rng([seed, 1])
    run = partial(replace(shape, stray_share=stray_share).run, random=random)
    return compare(search, run, partial(shape.run, random=random) if stray_share else run)


def real(url: str, isl: int, osl: int, tpot_ms: float) -> Result:
    endpoint, _ = discover(url, None, None)
    load = Load(isl=isl, osl=osl, concurrency=1, requests=10)
    run_load(endpoint, load, RunOptions(salt="warm-up"))
    search = Search(load=load, limits=(("tpot", 95, tpot_ms),))

    def run(point: Load, limits: Limits) -> LoadRecords:
        return run_load(endpoint, point, RunOptions(salt=secrets.token_hex(), limits=limits))

    return compare(search, run, run)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("deployments", 20), ("first-seed", 0), ("isl", 16), ("osl", 8)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--url")
    parser.add_argument("--tpot-p95-ms", type=float, default=50)
    parser.add_argument("--stray-share", type=float, default=0)
    parser.add_argument("--length", action="store_true", help="Searches for the longest input.")
    asked = parser.parse_args()
    seeds = range(asked.first_seed, asked.first_seed + asked.deployments)
    if asked.url:
        results = [real(asked.url, asked.isl, asked.osl, asked.tpot_p95_ms)]
    else:
        results = [simulated(seed, asked.stray_share, length=asked.length) for seed in seeds]
    print("search  by hand  again    grid  search s  by hand s")
    for result in results:
        print("{:6} {:8} {:6} {:7} {:9.0f} {:10.0f}".format(*result))
    ours, hand, again, grid, our_s, hand_s = np.array(results).T
    shares = our_s / hand_s
    print(f"time: {our_s.sum() / hand_s.sum():.2f} of by hand in all", end=", ")
    print(f"median {np.median(shares):.2f}, worst {shares.max():.2f}")
    for name, found in ("search", ours), ("by hand", hand), ("a second grid", again):
        print(f"{name}: within 5% of the grid in {(abs(found - grid) <= 0.05 * grid).sum()}")


if __name__ == "__main__":
    main()
