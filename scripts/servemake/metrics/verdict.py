"""Decides whether the numbers of a load or a needle may be used, and gives the reasons."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from servemake.formats.points import Load, Needle
from servemake.formats.records import ClientHealth, LoadRecords, NeedleRecords
from servemake.metrics.plausibility import impossible_timing, too_many_failures, unreached
from servemake.metrics.settings import MAX_FAILED_FRACTION
from servemake.metrics.steady import is_paced
from servemake.metrics.summary import Floats, Successes, percentiles_of_sorted, successes

_PROMPT_SLACK_TOKENS = 2  # engines differ in the special tokens that they add
_PROMPT_SLACK = {"tokenizer": 0.01, "server": 0.02}
# Lag makes a point invalid when it is past both an absolute and a relative limit.
_MEAN_LAG_S, _MEAN_LAG_SHARE = 0.02, 0.05
_TAIL_LAG_S, _TAIL_LAG_SHARE = 0.05, 0.1
# A longer reply that came in one event has no TTFT or TPOT. A point may have a few of those.
_UNTIMED_TOKENS, _UNTIMED_SHARE = 8, 0.1


def judge(
    point: Load,
    records: LoadRecords,
    good: Successes | None = None,
    *,
    max_failed_fraction: float = MAX_FAILED_FRACTION,
) -> list[str]:
    """Returns the reasons why the point is invalid. A valid point has none."""
    good = good or successes(records)
    return [
        *_failures(point, records, max_failed_fraction),
        *_prompt_lengths(good, records.counted_by),
        *_timing(good),
        *_client(point, records.client, good),
    ]


def prompt_slack(asked: Floats | int, counted_by: str = "tokenizer") -> Floats:
    """Returns the number of tokens by which the server's count may differ."""
    return np.asarray(np.maximum(_PROMPT_SLACK_TOKENS, _PROMPT_SLACK[counted_by] * asked))


def _failures(point: Load, records: LoadRecords, allowed: float) -> Iterator[str]:
    sent = len(records.errors)
    if failures := too_many_failures(sent - records.errors.count(None), sent, allowed):
        causes = Counter(error for error in records.errors if error is not None)
        commonest = ", ".join(f"{count} x {cause}" for cause, count in causes.most_common(3))
        yield f"{failures} ({commonest})"
    if sent < point.requests:
        because = f", because {records.stopped}" if records.stopped else ""
        yield f"only {sent} of {point.requests} requests were sent{because}"


def _prompt_lengths(good: Successes, counted_by: str) -> Iterator[str]:
    is_checked = good.asked_prompt_tokens > 0
    asked, counted = good.asked_prompt_tokens[is_checked], good.counted_prompt_tokens[is_checked]
    if counted_by == "server" and np.isnan(counted).any():
        yield "the prompt lengths are unknown: there is no tokenizer, and the server sent no usage"
    if (off := abs(counted - asked) > prompt_slack(asked, counted_by)).any():
        yield (
            f"the prompt lengths were off in {off.sum()} requests: the server counted "
            f"{counted[off].mean():.0f} tokens on average where {asked[off].mean():.0f} were "
            "asked for (a wrong tokenizer, or truncation)"
        )


def _timing(good: Successes) -> Iterator[str]:
    timed = ~np.isnan(good.tpot_ms)
    untimed = (~timed & (good.output_tokens >= _UNTIMED_TOKENS)).sum()
    if untimed > _UNTIMED_SHARE * len(timed):
        yield (
            f"the tokens of {untimed} requests arrived all at once or never showed, so TTFT and "
            "TPOT are unknown: the server buffers its streams, or its parser swallows them"
        )
    elif timed.any():
        columns = {
            "ttft_p50_ms": good.ordered_ms["ttft"],
            "tpot_p50_ms": good.ordered_ms["tpot"],
            "osl_mean": np.sort(good.output_tokens[timed]),
        }
        medians = {name: percentiles_of_sorted(column, [50])[0] for name, column in columns.items()}
        # Events that are read together share one time, so here a TPOT of 0 alone proves nothing.
        yield from impossible_timing(medians | {"tpot_p50_ms": medians["tpot_p50_ms"] or 1e-9})


def _client(point: Load, client: ClientHealth | None, good: Successes) -> Iterator[str]:
    if client is None or not len(good.e2e_ms):
        return
    paced = is_paced(point)
    if not paced:
        yield from unreached(point.concurrency, client.peak_concurrency)
    (ttft_p99_ms,) = percentiles_of_sorted(good.ordered_ms.get("ttft", np.zeros(1)), [99])
    mean_limit_s = max(_MEAN_LAG_S, _MEAN_LAG_SHARE * good.e2e_ms.mean() / 1000)
    tail_limit_s = max(_TAIL_LAG_S, _TAIL_LAG_SHARE * ttft_p99_ms / 1000)
    if client.send_lag_mean_s > mean_limit_s:
        late = f"requests left {client.send_lag_mean_s * 1000:.0f} ms late on average"
    elif point.open_loop and paced and client.send_lag_p99_s > tail_limit_s:
        late = f"requests left {client.send_lag_p99_s * 1000:.0f} ms late at p99"
    elif client.read_lag_p99_s > tail_limit_s:
        late = f"tokens were timed up to {client.read_lag_p99_s * 1000:.0f} ms late at p99"
    else:
        return
    yield f"the load client lagged: {late}; give it more free cores"


def needle_faults(point: Needle, records: NeedleRecords) -> list[str]:
    """A wrong answer is a valid measurement. A request that failed or was cut is not."""
    if records.error:
        return [records.error]
    counted = records.prompt_tokens or point.length
    if abs(counted - point.length) > prompt_slack(point.length):
        return [f"the server counted {counted} tokens, not {point.length}"]
    return []
