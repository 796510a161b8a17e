"""Holds the rules that every load point must pass, whichever client measured it."""

from collections.abc import Iterator, Mapping

_CONCURRENCY_REACHED = 0.98
# With a range ratio of 0, the mean length is half of the asked one. This leaves room for chance.
_SHORTEST_SHARE = 0.3
# A reply of some length was held back if it came after a wait, and faster than any model writes.
_HELD_TOKENS, _HELD_TTFT_MS, _HELD_TPOT_MS = 32, 250, 0.05
_CLOCK_SLACK = 1.5


def too_many_failures(failed: float, sent: float, allowed: float) -> str | None:
    is_over = failed and (failed / sent > allowed or failed == sent)
    return f"{failed:.0f} of {sent:.0f} requests failed" if is_over else None


def unreached(concurrency: int, most_in_flight: float) -> Iterator[str]:
    if most_in_flight < _CONCURRENCY_REACHED * concurrency:
        yield (
            f"concurrency {concurrency} was not reached: at most "
            f"{most_in_flight:.0f} requests were in flight"
        )


def too_short(
    what: str, mean: float | None, asked: int | None, ratio: float | None
) -> Iterator[str]:
    """Judges mean lengths, which is all that other tools' files tell."""
    if asked and mean and mean < max(_SHORTEST_SHARE, 0.95 * (ratio or 0)) * asked:
        yield f"{what} had {mean:.0f} tokens on average, not {asked}"


def impossible_timing(values: Mapping[str, float]) -> Iterator[str]:
    """`values` has the names and units of points.csv."""
    ttft, tpot = (
        values.get(f"{name}_p50_ms", values.get(f"{name}_mean_ms")) for name in ("ttft", "tpot")
    )
    tokens = values.get("osl_mean", _HELD_TOKENS)
    if ttft is None or tpot is None:
        return
    if tokens >= _HELD_TOKENS and (tpot == 0 or (tpot < _HELD_TPOT_MS and ttft > _HELD_TTFT_MS)):
        yield (
            "the tokens of most requests arrived all at once, so TTFT and TPOT are "
            "unknown: the server, or a proxy before it, buffers its streams"
        )
    if max(ttft, tpot) > _CLOCK_SLACK * 1000 * values.get("duration_s", float("inf")):
        yield "its latencies are longer than the whole run, so their unit is in doubt"
