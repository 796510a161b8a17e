"""Measures one point on a running server. docs/metrics.md defines the method."""

import secrets
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from servemake.client.endpoint import Endpoint
from servemake.client.http.sockets import Sockets
from servemake.client.http.target import Target
from servemake.client.load.limits import check_point
from servemake.client.load.processes import PhaseResult, process_count, raise_file_limit, run_phase
from servemake.client.load.records import records_of
from servemake.client.load.sender import LoadPhase
from servemake.client.load.warmup import is_short, measure_when_steady
from servemake.client.prompts.chat_template import read_template
from servemake.client.prompts.datasets import read_dataset
from servemake.client.prompts.random_text import OPENING, Scale, Text, common_pool, fit_scale
from servemake.client.prompts.requests import RandomRequests, RequestStyle
from servemake.client.prompts.tokenizer import read_vocabulary
from servemake.client.prompts.workload import make_workload
from servemake.client.run_options import UNOBSERVED, Observer, RunOptions
from servemake.errors import InputError
from servemake.formats.points import Load
from servemake.formats.records import GIVEN_UP, STALL, LoadRecords, Template

_LONGEST_NAP_S = 2.0
_PROBE_WORDS = 1024
_PROBE_ATTEMPTS = 3

_server_scales: dict[tuple[str, RequestStyle], Scale] = {}


def prepare(endpoint: Endpoint, points: Iterable[Load], *, processes: int | None = None) -> None:
    """Does and checks all that needs no server. Its results are kept for `run_load`."""
    for point in points:
        _check(point, processes)
        style, counted = _local_style(endpoint, point)
        if counted:
            _check_isl(point, style)


def run_load(
    endpoint: Endpoint,
    point: Load,
    options: RunOptions,
    observer: Observer = UNOBSERVED,
    processes: int | None = None,
) -> LoadRecords:
    """Blocks until the point has ended, or the observer raises."""
    processes = _check(point, processes)
    target, streams = Target(endpoint.url), _most_in_flight(point)
    nap_s = min(_LONGEST_NAP_S, options.stall_timeout_s / 4)
    sockets = Sockets(target, reuse=point.reuse_connections, longest_nap_s=nap_s, streams=streams)
    warmup_timeout_s = options.warmup_timeout_s or options.stall_timeout_s

    def run(
        workload: RandomRequests,
        rate: float | None = None,
        done_before: int | None = None,  # None shows no progress
        *,
        may_give_up: bool = False,
        timeout_s: float = warmup_timeout_s,
    ) -> PhaseResult:
        failed_share = options.give_up_above if may_give_up else None
        phase = LoadPhase(
            workload=workload,
            requests=workload.count,
            concurrency=min(point.concurrency, len(workload.starts)),
            stall_timeout_s=timeout_s,
            due_s=workload.due_s(rate),
            timed_from_due=point.open_loop,
            must_fill=point.ignore_eos,
            max_failures=workload.count * (1 if failed_share is None else failed_share),
            limits=options.limits if may_give_up else (),
            secret=target.key,
        )

        def report(done: int, silent_s: float) -> None:
            observer.silent(silent_s)
            total = point.warmup + point.requests
            observer.progress(0 if done_before is None else min(done_before + done, total), total)

        return run_phase(phase, sockets, processes, report)

    style, counted = _local_style(endpoint, point)
    outcome, unmeasured, warmup_failed = None, None, 0
    try:
        style = style if counted or point.dataset else _calibrate(endpoint, point, style, run)
    except _ProbeStalled as stall:
        outcome = stall.outcome
    workload = partial(make_workload, point, style, options.salt)
    if point.warmup and not outcome:
        outcome = run(workload(warmup=True), point.warmup_rate or point.rate, 0)
        warmup_failed = outcome.scoreboard.failed.value
        if is_short(point, outcome, options.steady_s):
            outcome = unmeasured = run(workload(), point.rate, may_give_up=True)

    def measure(run_number: int) -> PhaseResult:
        observer.warmed_up()
        requests, timeout_s = workload(run_number=run_number), options.stall_timeout_s
        return run(requests, point.rate, point.warmup, may_give_up=True, timeout_s=timeout_s)

    measured = not (outcome and outcome.scoreboard.stalled.value)
    if measured and unmeasured:
        outcome = measure_when_steady(unmeasured, measure, options.steady_s)
    elif measured or not outcome:
        outcome = measure(0)

    records = records_of(outcome, workload(), measured=measured)
    records.template = _template(style)
    records.counted_by = "tokenizer" if counted else "server"
    records.warmup_failed = warmup_failed
    if len(records.sent_s) < max(point.requests, measured * len(outcome.scoreboard.rows)):
        waited_s = options.stall_timeout_s if measured else warmup_timeout_s
        records.stopped = _why_stopped(outcome, waited_s)
    return records


def _check(point: Load, processes: int | None) -> int:
    """Raises an InputError if this machine cannot send the point. Returns the processes to use."""
    check_point(point)
    processes = processes or process_count(_most_in_flight(point))
    raise_file_limit(_most_in_flight(point), processes)
    return processes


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
