"""Refuses a point that cannot be measured, before any request is sent."""

import math

from servemake.client.prompts.datasets import read_dataset
from servemake.client.prompts.json_rows import MAX_TOKENS
from servemake.client.prompts.random_text import UNIQUE_WORDS
from servemake.client.prompts.traces import read_trace
from servemake.errors import InputError
from servemake.formats.points import Load

MAX_REQUESTS = 1_000_000


def check_point(point: Load) -> None:
    from_file = bool(point.dataset or point.trace)
    for name, value, least, most in (
        ("isl", point.isl, 0 if from_file else 1, MAX_TOKENS),
        ("osl", point.osl, 0 if from_file else 1, MAX_TOKENS),
        ("concurrency", point.concurrency, 1, MAX_REQUESTS),
        ("requests", point.requests, 1, MAX_REQUESTS),
        ("warmup", point.warmup, 0, MAX_REQUESTS),
        ("turns", point.turns, 1, MAX_REQUESTS),
        ("The range ratio", point.range_ratio, 0, 1),
    ):
        if not least <= value <= most:
            raise InputError(f"{name} must be from {least} to {most:,}, not {value}.")
    for name, amount in (
        ("rate", point.rate),
        ("warm-up rate", point.warmup_rate),
        ("burstiness", point.burstiness),
        ("trace speed", point.trace_speed),
    ):
        if amount is not None and not amount > 0:
            raise InputError(f"The {name} must be above 0, not {amount}.")
    if math.isinf(point.burstiness):
        raise InputError("The burstiness must be finite. Constant arrivals have no bursts.")
    room = max(0, int(point.range_ratio * point.isl) - UNIQUE_WORDS)
    if not 0 <= point.prefix_tokens <= room:
        raise InputError(
            f"The shared prefix is part of each prompt, so it can have 0 to {room} tokens, "
            f"not {point.prefix_tokens}."
        )
    if from_file:
        _check_file(point)


def _check_file(point: Load) -> None:
    if (point.dataset and point.trace) or point.turns > 1 or point.prefix_tokens:
        raise InputError("A dataset or trace cannot be combined with another kind of workload.")
    if point.trace:
        trace = read_trace(point)
        if point.trace_speed and trace.time_doubt:
            raise trace.time_doubt
    elif (error := read_dataset(point.dataset or "").without_length) and not point.osl:
        raise error
