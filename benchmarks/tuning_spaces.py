"""Makes up large spaces of deployments, and tunes them in virtual time. All is simulated.

The spaces do not follow the tuner's physics: their workers obey power laws with random quirks, and
each point is an event-by-event run of a closed loop through a pool of prefill workers.
"""

import heapq
import itertools
from collections import deque
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from servemake.formats.deployment import RoleShape
from servemake.tuning.inputs import Candidate, Crash, Goal, Launch, Measured
from servemake.tuning.tuner import next_round

LOADS = tuple(round(2 ** (step / 2)) for step in range(4, 23))  # 4 to 2048
STRAY_SHARE, RUN_NOISE, CRASH_SHARE = 0.07, 0.015, 0.08
MOST_GPUS, ROUNDS, STARTUP_S = 48, 10, 400


@dataclass(frozen=True)
class Speed:
    """The truth about one kind of worker."""

    prefill_ms: float
    step_ms: float
    knee: float  # the batch at which a step takes twice as long
    bend: float
    most_requests: int
    crashes: bool

    def step(self, batch: float) -> float:
        return self.step_ms * (1 + (batch / self.knee) ** self.bend)


class Outcome(NamedTuple):
    candidates: int
    share_of_best: float
    share_of_grid: float  # of listed loads, up to the first miss of each deployment
    launches: int
    rounds: int


class Space:
    def __init__(self, seed: int) -> None:
        self.random = random = np.random.default_rng(seed)
        self.isl, self.osl = [(1024, 1024), (8192, 1024), (4096, 256)][random.integers(3)]
        self.percentile = 95 if seed % 2 else None  # of the TTFT that the SLO limits
        self.speeds = dict(self._speeds())
        self.candidates = list(self._candidates())
        self.truth = cache(self._truth)
        fastest = min(speed.step_ms for speed in self.speeds.values())
        self.goal = Goal(ttft_ms=self._between(2e3, 1e4), tpot_ms=fastest * self._between(1.8, 4))

    def measure(self, candidate: Candidate, load: int) -> Measured:
        slowdown = self.random.lognormal(0, RUN_NOISE)
        if self.random.random() < STRAY_SHARE:
            slowdown *= self.random.uniform(1.2, 2.5)
        ttft, tpot, latency = slowdown * np.array(self.truth(candidate, load))
        rate = 1000 * load / latency
        passes = ttft <= self.goal.ttft_ms and tpot <= self.goal.tpot_ms
        return Measured(candidate, load, ttft, tpot, rate, bool(passes))

    def value(self, candidate: Candidate, load: int, slack: float = 1) -> float:
        ttft, tpot, latency = self.truth(candidate, load)
        passes = ttft <= self.goal.ttft_ms * slack and tpot <= self.goal.tpot_ms * slack
        return passes * load / latency / candidate.gpus

    def gpu_seconds(self, candidate: Candidate, loads: tuple[int, ...]) -> float:
        seconds = sum(ROUNDS * self.truth(candidate, load)[2] / 1000 for load in loads)
        return candidate.gpus * (STARTUP_S + seconds)

    def crashing_role(self, candidate: Candidate) -> str | None:
        return next((r.name for r, s in self._roles(candidate) if s.crashes), None)

    def _roles(self, candidate: Candidate) -> list[tuple[RoleShape, Speed]]:
        pairs = zip(candidate.roles, candidate.settings, strict=True)
        return [(r, self.speeds[r.gpus_per_worker, r.dp_attention, flags]) for r, flags in pairs]

    def _between(self, low: float, high: float) -> float:
        return float(np.exp(self.random.uniform(np.log(low), np.log(high))))

    def _speeds(self):
        between, quirk = self._between, lambda sigma: self.random.lognormal(0, sigma)
        prefill, step, knee = self.isl * between(0.04, 0.2), between(6, 20), between(10, 50)
        prefill_power, step_power, knee_power = (
            between(0.5, 0.95),
            between(0.1, 0.4),
            between(0.4, 0.9),
        )
        bend, tokens, dp_cost, dp_gain = (
            between(0.6, 1.1),
            between(2e5, 8e5),
            between(1.1, 1.6),
            between(1.5, 3),
        )
        backends = {(("backend", name),): (quirk(0.12), quirk(0.12)) for name in "ab"}
        for gpus, is_dp, flags in itertools.product((2, 4, 8), (False, True), backends):
            size, (on_prefill, on_step) = gpus / 2, backends[flags]
            yield (gpus, is_dp, flags), Speed(
                prefill_ms=prefill * on_prefill * quirk(0.08) / size ** max(is_dp, prefill_power),
                step_ms=step * on_step * quirk(0.05) * dp_cost**is_dp / size**step_power,
                knee=knee * quirk(0.1) * dp_gain**is_dp * size**knee_power,
                bend=bend * quirk(0.05),
                most_requests=round(tokens * (gpus - 1) * 2**is_dp / (self.isl + self.osl)),
                crashes=self.random.random() < CRASH_SHARE,
            )  # fmt: skip

    def _candidates(self):
        kinds = list(self.speeds)
        layouts = [[("agg", 1, kind)] for kind in kinds]
        ratios = [(1, 1), (1, 2), (1, 4), (2, 1), (3, 1), (3, 2)]
        for prefill, decode, (p, d) in itertools.product(kinds, kinds, ratios):
            if prefill[2] == decode[2] and p * prefill[0] + d * decode[0] <= MOST_GPUS:
                layouts.append([("prefill", p, prefill), ("decode", d, decode)])
        for layout in layouts:
            _, workers, kind = layout[-1]
            estimate = workers * self.speeds[kind].most_requests * self.random.lognormal(0, 0.1)
            yield Candidate(
                name=str(layout),
                **{"model": "made-up", "precision": "fp8", "gpu_type": "h200", "engine": "any"},
                **{"isl": self.isl, "osl": self.osl, "rounds": ROUNDS, "startup_s": STARTUP_S},
                roles=tuple(_shape(name, count, *kind[:2]) for name, count, kind in layout),
                settings=tuple(kind[2] for _, _, kind in layout),
                most_requests=round(estimate),
                loads=LOADS,
                ttft_percentile=self.percentile,
            )

    def _truth(self, candidate: Candidate, load: int) -> tuple[float, float, float]:
        """Returns TTFT, TPOT and the mean latency. A few steady rounds stand for the others."""
        roles = self._roles(candidate)
        (first, prefill), (last, decode) = roles[0], roles[-1]
        stall = prefill.prefill_ms / self.osl if last.name == "agg" else 0
        lengths = np.random.default_rng(load).uniform(0.6, 1.4, 5 * load + 64).tolist()
        free, waiting, running, prefilling = [0.0] * first.workers, deque([0.0] * load), [], deque()
        now, steps, ttfts, tpots = 0.0, 0.0, [], []
        while len(tpots) < max(4 * load, 60):
            while waiting and len(running) + len(prefilling) < decode.most_requests * last.workers:
                heapq.heappush(free, done := max(heapq.heappop(free), now) + prefill.prefill_ms)
                prefilling.append((done, waiting.popleft()))
            batch = max(len(running) / last.workers, 1)
            step = decode.step(batch) + stall * batch
            ends = now + (running[0][0] - steps) * step if running else np.inf
            if prefilling and prefilling[0][0] <= ends:
                steps += (prefilling[0][0] - now) / step
                now, sent = prefilling.popleft()
                ttfts.append(now - sent)
                length = self.osl * lengths.pop()
                heapq.heappush(running, (steps + length, now, length))
            else:
                now, (steps, started, length) = ends, heapq.heappop(running)
                tpots.append((now - started) / length)
                waiting.append(now)
        weights = np.ones(len(ttfts))
        weights[load:] *= (ROUNDS - 1) * load / (len(ttfts) - load)
        mean, tpot = np.average(ttfts, weights=weights), np.mean(tpots[load:])
        tail = np.percentile(ttfts, self.percentile or 50, weights=weights, method="inverted_cdf")
        return float(tail if self.percentile else mean), float(tpot), float(mean + tpot * self.osl)


def _shape(name, workers: int, gpus: int, is_dp: bool) -> RoleShape:
    ranks = gpus if is_dp else 1
    sizes = {"tensor_parallel": gpus, "data_parallel": ranks, "expert_parallel": ranks}
    return RoleShape(name=name, workers=workers, gpus_per_worker=gpus, dp_attention=is_dp, **sizes)


def run_grid(space: Space) -> tuple[float, float]:
    """Returns the best value, and the GPU time of doubling each load up to the first miss."""
    best = seconds = 0.0
    for candidate in space.candidates:
        passing = ()
        if not space.crashing_role(candidate):
            passing = tuple(itertools.takewhile(lambda c: space.value(candidate, c), LOADS))  # noqa: B023
            best = max([best, *(space.value(candidate, load) for load in passing)])
            passing = LOADS[: len(passing) + 2 : 2]
        seconds += space.gpu_seconds(candidate, passing)
    return best, seconds


def tune_space(space: Space, side_by_side: int = 1, any_load: bool = False) -> Outcome:
    candidates = [replace(c, loads=()) if any_load else c for c in space.candidates]
    points, crashes, seconds, launches = [], [], 0.0, 0
    for rounds in itertools.count():  # noqa: B007
        decided = next_round(candidates, space.goal, points, crashes, side_by_side=side_by_side)
        confirming = [
            Launch(p.candidate, (p.concurrency,) * (space.goal.runs - p.runs))
            for p in decided.best
            if p.runs < space.goal.runs
        ]
        if decided.stop and not confirming:
            break
        for candidate, loads, _ in decided.launches or confirming:
            role = space.crashing_role(candidate)
            crashes += [Crash(candidate, role=role)] if role else []
            points += [] if role else [space.measure(candidate, load) for load in loads]
            seconds += space.gpu_seconds(candidate, () if role else loads)
            launches += 1
    best, grid_seconds = run_grid(space)
    # A point that passed by the noise of its run counts, as it would in a measured grid.
    found = [space.value(p.candidate, p.concurrency, 1 + 2 * RUN_NOISE) for p in decided.best]
    share = max(found, default=0) / best if best else 1
    return Outcome(len(candidates), share, seconds / grid_seconds, launches, rounds)
