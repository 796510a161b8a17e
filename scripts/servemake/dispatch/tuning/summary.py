"""Sums up where a contest stands."""

from datetime import UTC, datetime

from servemake.dispatch.tuning.contests import Contest, Entrant
from servemake.dispatch.tuning.evidence import Evidence, ranked_figure
from servemake.formats.points import Eval, Needle
from servemake.formats.tuning import Tuning, Winner
from servemake.masking.published import mask
from servemake.metrics.tables import THROUGHPUT
from servemake.tuning.inputs import Measured
from servemake.tuning.options import divisor
from servemake.tuning.standings import value_of
from servemake.tuning.tuner import Decision

MOST_RULED_OUT = 200


def summarize(contest: Contest, evidence: Evidence, decided: Decision, cluster: str) -> Tuning:
    """The summary is that of a contest that goes on. The caller knows whether it has ended."""
    entrants, outlook = contest.entrants, decided.outlook
    next_launch = next(iter(decided.launches), outlook.next_launch)
    return Tuning(
        name=mask(contest.name),
        cluster=cluster,
        at=datetime.now(UTC),
        goal=contest.words,
        is_frontier=contest.asked.goal == "frontier",
        simulated=next(iter(entrants.values())).state.variant.deployment.simulated,
        state="running",
        candidates=len(entrants),
        launched=sum(bool(entrant.state.curve.jobs) for entrant in entrants.values()),
        winners=[_winner(contest, point, evidence, decided) for point in decided.best],
        failed=sorted(map(mask, evidence.verdicts)),
        runner_up=_runner_up(contest, decided),
        ruled_out=_ruled_out(contest, evidence, decided),
        gpu_hours=_hours(sum(map(_held_gpu_seconds, entrants.values()))),
        grid_gpu_hours=_hours(decided.grid_gpu_seconds),
        tolerance=contest.asked.tolerance,
        chance=round(float(outlook.chance), 3),
        gain=round(float(outlook.gain), 3),
        next_gpu_hours=_hours(next_launch.gpu_seconds) if next_launch else None,
    )


def _winner(contest: Contest, point: Measured, evidence: Evidence, decided: Decision) -> Winner:
    candidate, rate = point.candidate, point.requests_per_s
    state = contest.entrants[candidate.name].state
    last = evidence.last_runs[point.place]
    tok_s_per_gpu = rate * (candidate.isl + candidate.osl) / candidate.gpus
    cost = (
        ranked_figure(last, "cost_per_m_output") * ranked_figure(last, THROUGHPUT) / tok_s_per_gpu
    )
    busy = None
    if (predicted := decided.predictions.get(candidate.name)) and predicted.busy_prefill_workers:
        busy = _rounded(predicted.busy_prefill_workers * rate / predicted.requests_per_s.likely)
    return Winner(
        name=candidate.name,
        deployment_key=state.key,
        topology=state.variant.deployment.topology,
        gpus=candidate.gpus,
        concurrency=point.concurrency,
        tok_s_per_gpu=round(tok_s_per_gpu, 2),
        ttft_ms=_rounded(point.ttft_ms),
        tpot_ms=_rounded(point.tpot_ms),
        percentiles=(contest.percentile("ttft"), contest.percentile("tpot")),
        cost_per_m_output=_rounded(cost) if contest.asked.goal == "cost" else None,
        is_highest_load=point.concurrency == max(candidate.loads, default=candidate.highest),
        runs=point.runs,
        strays=point.strays,
        checks=sum(isinstance(one, Needle | Eval) for one in state.counted),
        last_measured_at=last.measured_at or "",
        workers=tuple(role.workers for role in candidate.roles),
        busy_prefill_workers=busy,
    )


def _runner_up(contest: Contest, decided: Decision) -> tuple[str, float] | None:
    if not (second := decided.runner_up):
        return None
    lead = value_of(decided.best[0], contest.goal) / value_of(second, contest.goal) - 1
    return second.candidate.name, round(lead, 4)


def _ruled_out(contest: Contest, evidence: Evidence, decided: Decision) -> dict[str, str]:
    """Lists the launched candidates first, and then those that were predicted to come closest."""
    goal = contest.goal

    def rank(name: str) -> tuple[bool, float, str]:
        entrant, found = contest.entrants[name], decided.predictions.get(name)
        rate = found.requests_per_s.likely * (found.pass_chance or 0) if found else 0
        return not entrant.state.curve.jobs, -rate / divisor(entrant.candidate, goal), name

    reasons = decided.ruled_out | evidence.verdicts
    closest = sorted(decided.ruled_out, key=rank)[:MOST_RULED_OUT]
    return {name: mask(reasons[name]) for name in closest}


def _held_gpu_seconds(entrant: Entrant) -> float:
    seconds = sum(job.held_s for job in entrant.state.curve.jobs)
    return entrant.state.variant.deployment.held_gpus * seconds


def _hours(seconds: float) -> float:
    return _rounded(seconds / 3600)


def _rounded(number: float) -> float:
    return float(f"{number:.4g}")
