"""Runs made-up deployments in virtual time, with continuous batching and noise, for the search."""

import heapq
from collections import deque
from dataclasses import dataclass
from math import exp

import numpy as np
from msgspec import structs

from servemake.client.load.slo_cutoff import SloCutoff
from servemake.formats.points import Limits, Load, Search
from servemake.formats.records import GIVEN_UP, LoadRecords
from servemake.search.observations import observe

# Where latency is flat, noise alone decides what passes, and there is no capacity to find.
LEAST_RISE = 1.1  # of the binding latency, at a quarter more than the capacity
RUN_NOISE = 0.01  # of a whole run's speed
STEP_NOISE = 0.1  # of each prefill and of each decode step


@dataclass(frozen=True)
class Shape:
    isl: int
    osl: int
    step_s: float
    knee: float  # the batch at which a step takes twice as long
    bend: float  # how a step grows with the batch; 1 is linear
    prefill_s: float  # per token
    max_batch: int
    graph_step: int  # batches are padded to multiples of it
    disaggregated: bool
    stray_share: float = 0  # of the runs, which are then 15 to 60% slower

    def run(self, point: Load, random: np.random.Generator, limits: Limits = ()) -> LoadRecords:
        count, lengths = point.requests, np.random.default_rng(point.seed)
        prompts, outputs = (
            lengths.integers(int(point.range_ratio * n), n + 1, count).tolist()
            for n in (point.isl, point.osl)
        )
        drift = random.lognormal(0, RUN_NOISE)
        if self.stray_share and random.random() < self.stray_share:
            drift *= random.uniform(1.15, 1.6)
        noise = iter(random.normal(0, STEP_NOISE, 5 * count).tolist())
        sent, first, last = [0.0] * count, [0.0] * count, [0.0] * count
        waiting, running = deque(range(point.concurrency)), []
        following, now, steps, prefilled = point.concurrency, 0.0, 0.0, None
        lateness = SloCutoff(limits, count, point.concurrency)
        while waiting or running:
            has_room = waiting and len(running) < self.max_batch
            if has_room and prefilled is None:
                prefilled = now + prompts[waiting[0]] * self.prefill_s * drift * exp(next(noise))
            batch = -(-len(running) // self.graph_step) * self.graph_step
            ahead = max(running[0][0] - steps, 1) if running else 1
            step_s = self.step_s * (1 + (batch / self.knee) ** self.bend)
            step_s *= drift * exp(next(noise) / ahead**0.5)
            is_held = prefilled is not None and not self.disaggregated
            ends = now + (running[0][0] - steps) * step_s if running and not is_held else np.inf
            if prefilled is not None and prefilled <= ends:
                steps += 0 if is_held else (prefilled - now) / step_s
                now, prefilled, index = prefilled, None, waiting.popleft()
                first[index] = now
                heapq.heappush(running, (steps + outputs[index] - 1, index))
                continue
            now = max(now, ends)
            due, index = heapq.heappop(running)
            steps, last[index] = max(steps, due), now
            if limits:
                lateness.count(sent[index], first[index], now, outputs[index])
            if following < count and not (limits and lateness.is_out_of_reach):
                sent[following] = now
                waiting.append(following)
                following += 1
        return LoadRecords(
            sent_s=sent[:following],
            first_token_s=first[:following],
            last_token_s=last[:following],
            prompt_tokens=prompts[:following],
            output_tokens=outputs[:following],
            asked_prompt_tokens=prompts[:following],
            asked_output_tokens=outputs[:following],
            errors=[None] * following,
            stopped=GIVEN_UP if following < count else None,
        )


def deployment(seed: int) -> tuple[Shape, Search]:
    """A deployment, and an SLO that it meets up to a concurrency somewhere from 20 to 500."""
    random = np.random.default_rng(seed)
    while True:
        level = round(_between(random, 20, 500))
        shape, rank = _shape(random, level), int(random.choice([95, 99]))
        load = Load(isl=shape.isl, osl=shape.osl, concurrency=1, requests=10, range_ratio=0.8)
        unit = Search(load=load, limits=(("ttft", rank, 1.0), ("tpot", rank, 1.0)))
        here, beyond = _latencies_around(level, unit, shape, random)
        limits = here * random.permutation([1, _between(random, 1.1, 2)])
        if (beyond / limits).max() > LEAST_RISE:
            terms = zip(("ttft", "tpot"), limits.tolist(), strict=True)
            return shape, Search(load=load, limits=tuple((name, rank, ms) for name, ms in terms))


def length_deployment(seed: int) -> tuple[Shape, Search]:
    """A deployment, and a TTFT limit that it meets up to an input of 1,000 to 100,000 tokens."""
    random = np.random.default_rng(seed)
    while True:
        concurrency, isl = round(_between(random, 1, 64)), round(_between(random, 1e3, 1e5))
        shape, rank = _shape(random, concurrency), int(random.choice([50, 95, 99]))
        load = Load(isl=isl, osl=shape.osl, concurrency=concurrency, requests=10, range_ratio=0.8)
        unit = Search(
            load=load, goal="length", limits=(("ttft", rank, 1.0),), lowest=128, highest=10**6
        )
        (here,), (beyond,) = _latencies_around(isl, unit, shape, random)
        if beyond / here > LEAST_RISE:
            return shape, structs.replace(unit, limits=(("ttft", rank, float(here)),))


def _latencies_around(level: int, unit: Search, shape: Shape, random: np.random.Generator) -> list:
    """Returns the latencies at a level and at a quarter more, as every limit of `unit` is 1 ms."""
    points = unit.at(level), unit.at(round(level * 1.25))
    return [np.array(observe(unit, point, shape.run(point, random)).ratios) for point in points]


def _shape(random: np.random.Generator, level: int) -> Shape:
    isl, osl = [(1024, 1024), (8192, 1024), (1024, 256), (32000, 500)][random.integers(4)]
    step_s = _between(random, 0.005, 0.03)
    is_capped = random.random() < 0.3
    return Shape(
        isl=isl,
        osl=osl,
        step_s=step_s,
        knee=level * _between(random, 0.25, 1.5),
        bend=_between(random, 0.8, 2),
        prefill_s=_between(random, 0.1, 1.5) * step_s * osl / (isl * level),
        max_batch=round(level * _between(random, 0.8, 1.1)) if is_capped else 10**6,
        graph_step=int(random.choice([1, 1, 4, 8])),
        disaggregated=bool(random.integers(2)),
    )


def _between(random: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(random.uniform(np.log(low), np.log(high))))
