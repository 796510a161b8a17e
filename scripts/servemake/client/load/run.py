"""Measures one point on a running server. docs/metrics.md defines the method."""

import secrets
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from servemake.client.endpoint import Endpoint
from servemake.client.http.sockets import Sockets
from servemake.client.http.target import Target
from servemake.client.load.limits import check_point
from servemake.client.load.processes import PhaseResult, process_count, raise_file_limit, run_phase
from servemake.client.load.scoreboard import unix_offset
from servemake.client.load.sender import LoadPhase
from servemake.client.load.warmup import is_short, measure_when_steady
from servemake.client.prompts.chat_template import read_template
from servemake.client.prompts.datasets import read_dataset
from servemake.client.prompts.random_text import OPENING, Scale, Text, common_pool, fit_scale
from servemake.client.prompts.requests import RandomRequests, RequestStyle
from servemake.client.prompts.tokenizer import read_vocabulary
from servemake.client.prompts.workload import make_workload
from servemake.errors import InputError
from servemake.formats.points import Limits, Load
from servemake.formats.records import GIVEN_UP, STALL, ClientHealth, LoadRecords, Template

STALL_TIMEOUT_S = 300.0
_LONGEST_NAP_S = 2.0
_PROBE_WORDS = 1024
_PROBE_ATTEMPTS = 3

_server_scales: dict[tuple[str, RequestStyle], Scale] = {}


def prepare(endpoint: Endpoint, points: Iterable[Load], *, processes: int | None = None) -> None:
    """Does and checks all that needs no server. Its results are kept for `run_load`."""
    for point in points:
        check_point(point)
        raise_file_limit(_most_in_flight(point), processes or process_count(_most_in_flight(point)))
        style, counted = _local_style(endpoint, point)
        if counted:
            _check_isl(point, style)


def run_load(
    endpoint: Endpoint,
    point: Load,
    *,
    salt: str,
    progress: Callable[[int, int], None] | None = None,
    warmed_up: Callable[[], None] | None = None,
    silent: Callable[[float], None] | None = None,
    stall_timeout_s: float = STALL_TIMEOUT_S,
    warmup_timeout_s: float | None = None,
    steady_s: float = 0,
    give_up_above: float | None = None,
    limits: Limits = (),
    processes: int | None = None,
) -> LoadRecords:
    """Blocks until the point has ended, or a callback raises.

    `Observer` describes the three callbacks, and `RunOptions` the other settings.
    """
    check_point(point)
    processes = processes or process_count(_most_in_flight(point))
    raise_file_limit(_most_in_flight(point), processes)
    target = Target(endpoint.url)
    nap_s = min(_LONGEST_NAP_S, stall_timeout_s / 4)
    sockets = Sockets(
        target, reuse=point.reuse_connections, longest_nap_s=nap_s, streams=_most_in_flight(point)
    )

    def run(
        workload: RandomRequests,
        rate: float | None,
        done: int | None,
        allowed: float,
        slo: Limits = (),
        timeout_s: float = warmup_timeout_s or stall_timeout_s,
    ) -> PhaseResult:
        phase = LoadPhase(
            workload=workload,
            requests=workload.count,
            concurrency=min(point.concurrency, len(workload.starts)),
            stall_timeout_s=timeout_s,
            due_s=workload.due_s(rate),
            timed_from_due=point.open_loop,
            must_fill=point.ignore_eos,
            max_failures=allowed * workload.count,
            limits=slo,
            secret=target.key,
        )

        def report(more: int, silent_s: float) -> None:
            if silent:
                silent(silent_s)
            if progress:
                total = point.warmup + point.requests
                progress(0 if done is None else min(done + more, total), total)

        return run_phase(phase, sockets, processes, report)

    style, counted = _local_style(endpoint, point)
    outcome, probe = None, partial(run, rate=None, done=None, allowed=1)
    try:
        style = style if counted or point.dataset else _calibrate(endpoint, point, style, probe)
    except _ProbeStalled as stall:
        outcome = stall.outcome
    warmup_failed, unmeasured = 0, None
    workload = partial(make_workload, point, style, salt)
    allowed = 1 if give_up_above is None else give_up_above
    if point.warmup and not outcome:
        outcome = run(workload(warmup=True), point.warmup_rate or point.rate, 0, 1)
        warmup_failed = outcome.scoreboard.failed.value
        if is_short(point, outcome, steady_s):
            outcome = unmeasured = run(workload(), point.rate, None, allowed, limits)

    def measure(run_number: int) -> PhaseResult:
        if warmed_up:
            warmed_up()
        requests = workload(run_number=run_number)
        return run(requests, point.rate, point.warmup, allowed, limits, stall_timeout_s)

    measured = not (outcome and outcome.scoreboard.stalled.value)
    if measured or not outcome:
        outcome = measure_when_steady(unmeasured, measure, steady_s) if unmeasured else measure(0)

    records = _records(outcome, workload(), measured=measured)
    records.template = _template(style)
    records.counted_by = "tokenizer" if counted else "server"
    records.warmup_failed = warmup_failed
    if len(records.sent_s) < max(point.requests, measured * len(outcome.scoreboard.rows)):
        waited_s = stall_timeout_s if measured else warmup_timeout_s or stall_timeout_s
        records.stopped = _why_stopped(outcome, waited_s)
    return records


def _why_stopped(outcome: PhaseResult, stall_timeout_s: float) -> str:
    if outcome.scoreboard.stalled.value:
        return f"the server stalled: {STALL} for {stall_timeout_s:g} s"
    return GIVEN_UP if outcome.scoreboard.is_out_of_reach else "too many requests had failed"


def _most_in_flight(point: Load) -> int:
    return min(point.concurrency, max(point.requests, point.warmup))


def _template(style: RequestStyle) -> Template:
    if style.chat_endpoint:
        return "chat endpoint"
    return style.template.kind if style.template else "none"


def _local_style(endpoint: Endpoint, point: Load) -> tuple[RequestStyle, bool]:
    """Returns how to write prompts, and whether their length is known without the server."""
    vocabulary = read_vocabulary(endpoint.tokenizer)
    chat_endpoint = point.uses_chat
    if point.dataset:
        chat_endpoint |= read_dataset(point.dataset).has_messages
    template = None
    if point.chat_template and not chat_endpoint:
        template = read_template(
            endpoint.tokenizer, point.custom_tokenizer, endpoint.trusts_remote_code
        )
        chat_endpoint = template is None
    style = RequestStyle(
        model=endpoint.model,
        pool=vocabulary.pool if vocabulary else common_pool(),
        scale=Scale(),
        chat_endpoint=chat_endpoint,
        template=template,
    )
    sample = style.frame(OPENING + Text(style.pool, "").passage(0, _PROBE_WORDS))
    if vocabulary and isinstance(sample, str):
        return replace(style, scale=Scale(vocabulary.count(sample) - _PROBE_WORDS)), True
    return style, False


class _ProbeStalled(Exception):
    def __init__(self, outcome: PhaseResult) -> None:
        self.outcome = outcome


def _calibrate(
    endpoint: Endpoint,
    point: Load,
    style: RequestStyle,
    run: Callable[[RandomRequests], PhaseResult],
) -> RequestStyle:
    """Learns from `usage` how the server counts. If it will not say, the verdict shows that."""

    def count(words: int) -> int | None:
        probe = Load(isl=words + 1, osl=1, concurrency=1, requests=1, ignore_eos=point.ignore_eos)
        for _ in range(_PROBE_ATTEMPTS):
            outcome = run(RandomRequests(probe, style, secrets.token_hex()))
            if outcome.scoreboard.stalled.value:
                raise _ProbeStalled(outcome)
            if (tokens := int(outcome.scoreboard.rows["prompt"][0])) > 0:
                return tokens
        return None

    key = endpoint.url, style
    words = min(max(point.isl // 2, 32), _PROBE_WORDS)
    verified = read_vocabulary(endpoint.tokenizer) is not None
    if scale := _server_scales.get(key) or fit_scale(count, words, verified=verified):
        _server_scales[key] = scale
        style = replace(style, scale=scale)
    _check_isl(point, style)
    return style


def _check_isl(point: Load, style: RequestStyle) -> None:
    if not point.dataset and not point.trace and point.isl < round(style.scale.base):
        raise InputError(
            f"isl is {point.isl}, but the shortest prompt has {style.scale.base:.0f} tokens "
            "with the template and special tokens. Raise isl."
        )


def _records(outcome: PhaseResult, workload: RandomRequests, *, measured: bool) -> LoadRecords:
    scoreboard = outcome.scoreboard
    indices = np.flatnonzero(scoreboard.rows["sent"] if measured else [])
    rows = scoreboard.rows[indices]
    origin = float(rows["sent"].min()) if len(rows) else scoreboard.started.value

    def seconds(column: str) -> list[float | None]:
        relative = np.round(rows[column] - origin, 6).tolist()
        return [t if was else None for t, was in zip(relative, rows[column] > 0, strict=True)]

    errors: list[str | None] = [None] * len(rows)
    for place in np.flatnonzero(rows["failed"]):
        errors[place] = bytes(scoreboard.errors[indices[place]]).decode(errors="ignore")
    lengths = np.stack((rows["prompt"], rows["output"]), axis=1)
    cached = rows["cached"][rows["cached"] >= 0]  # vLLM tells nothing of a prompt without hits
    bundles = rows["first_event_tokens"]
    return LoadRecords(
        sent_s=np.round(rows["sent"] - origin, 6).tolist(),
        first_token_s=seconds("first"),
        last_token_s=seconds("last"),
        prompt_tokens=[count or None for count in rows["prompt"].tolist()],
        output_tokens=rows["output"].tolist(),
        asked_prompt_tokens=rows["asked_prompt"].tolist(),
        asked_output_tokens=rows["asked_output"].tolist(),
        errors=errors,
        client=_health(outcome, rows) if len(rows) else None,
        started_unix_s=round(origin + unix_offset(), 6),
        event_gaps_us=dict(sorted(outcome.gaps_us.items())) if measured else {},
        first_event_tokens=bundles.tolist() if (bundles > 1).any() else [],
        cached_tokens=int(cached.sum()) if len(cached) else None,
        reusable_tokens=workload.reusable_tokens(indices, lengths) if len(rows) else None,
    )


def _health(outcome: PhaseResult, rows: NDArray[np.void]) -> ClientHealth:
    delivered = rows[rows["delivered"] > 0]
    starts, ends = np.sort(delivered["delivered"]), np.sort(delivered["ended"])
    in_flight = np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts)
    return ClientHealth(
        processes=outcome.processes,
        cpu_s=round(outcome.cpu_s, 3),
        events=int(rows["events"].sum()),
        peak_concurrency=int(in_flight.max(initial=0)),
        send_lag_mean_s=round(float(rows["send_lag"].mean()), 6),
        send_lag_p99_s=round(float(np.percentile(rows["send_lag"], 99)), 6),
        read_lag_p99_s=round(float(np.percentile(rows["read_lag"], 99)), 6),
    )
