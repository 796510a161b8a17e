"""Puts the summary of a tuning into words, for the terminal and the report."""

from collections.abc import Iterator
from pathlib import Path

from servemake.formats.tuning import Tuning, Winner
from servemake.metrics.wording import counted, figure, listed, odds


def tuning_lines(tuning: Tuning, results: Path) -> Iterator[str]:
    yield f"Tuning {tuning.name}, for {tuning.goal}:"
    verb = "On the frontier:" if tuning.is_frontier else "Deploy"
    for winner in tuning.winners:
        yield f"  {verb} {winner.name} {figures(winner)}"
    yield from (f"  {sentence}" for sentence in findings(tuning))
    files = dict.fromkeys(winner.recipe_file for winner in tuning.winners if winner.recipe_file)
    yield from (f"  Recipe: {results / file}" for file in files)


def figures(winner: Winner) -> str:
    ttft, tpot = winner.percentiles
    cost = winner.cost_per_m_output
    return (
        f"at concurrency {winner.concurrency:,}: {winner.tok_s_per_gpu:,.0f} tok/s per GPU on "
        f"{counted(winner.gpus, 'GPU')}, TTFT p{ttft} {winner.ttft_ms:,.0f} ms, "
        f"TPOT p{tpot} {winner.tpot_ms:.1f} ms"
    ) + f", at a cost of {figure(cost)} for a million output tokens" * bool(cost)


def findings(tuning: Tuning) -> Iterator[str]:
    if not tuning.winners:
        yield "No measured point meets the goal." if tuning.launched else "Nothing is measured yet."
    if tuning.runner_up:
        name, lead = tuning.runner_up
        side = "ahead of" if lead >= 0 else "behind"
        yield f"It is {abs(lead):.0%} {side} the best measured point of {name}."
    for winner in tuning.winners[:1] if not tuning.is_frontier else ():
        checks = counted(winner.checks, "accuracy check") if winner.checks else "no accuracy check"
        yield f"It has had {counted(winner.runs, 'run')} and {checks}."
        if winner.is_highest_load:
            yield "That is the highest concurrency that its recipe allows, so it may do more."
        if winner.strays:
            yield (
                "One more run missed the SLO, far off the trend of all other points. It is left "
                "out here. The tables count it, and so they show this point as a miss."
            )
        if winner.busy_prefill_workers:
            prefill, decode = winner.workers
            yield (
                f"It has {prefill} prefill to {decode} decode workers. The rates are predicted to "
                f"match at {winner.busy_prefill_workers / decode:.2g} to 1."
            )
    yield (
        f"{tuning.launched} of {tuning.candidates} candidates were launched, for "
        f"{figure(tuning.gpu_hours)} GPU-hours. The whole grid is predicted to take "
        f"{figure(tuning.grid_gpu_hours)}."
    )
    if tuning.failed:
        yield f"These crashed, were stopped or failed a check: {listed(tuning.failed, 5, ', ')}."
    if (error := tuning.prediction_error) is not None:
        yield f"The TPOT that was predicted before each launch had a median error of {error:.0%}."
    yield _outlook(tuning)


def _outlook(tuning: Tuning) -> str:
    if tuning.state == "failed":
        return "It was given up, since no candidate gave a point. Make the recipe work first."
    gain = f"another point is over {tuning.tolerance:.0%} better"
    event = gain if tuning.winners else "an unmeasured point meets the goal"
    chance = f"The chance that {event} is {odds(tuning.chance)}."
    if tuning.state == "running":
        return f"It has not ended: run the same command to go on. {chance}"
    if tuning.state == "budget":
        worth = f" Going on is expected to gain {tuning.gain:.0%}." * bool(tuning.winners)
        price = f"The next launch needs about {figure(tuning.next_gpu_hours)} GPU-hours."
        return f"The budget ended it. {chance}{worth} {price}"
    return chance
