"""Turns the scoreboard of a phase into the records of a point."""

import numpy as np
from numpy.typing import NDArray

from servemake.client.load.processes import PhaseResult
from servemake.client.load.scoreboard import unix_offset
from servemake.client.prompts.requests import RandomRequests
from servemake.formats.records import ClientHealth, LoadRecords


def records_of(outcome: PhaseResult, workload: RandomRequests, *, measured: bool) -> LoadRecords:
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
