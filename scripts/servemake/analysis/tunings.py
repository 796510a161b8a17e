"""Puts the summary of a tuning into words, for the terminal and the report."""

from collections.abc import Iterator
from pathlib import Path

from servemake.formats.tuning import Tuning, Winner
from servemake.metrics.wording import counted, figure, odds


def tuning_lines(tuning: Tuning, results: Path) -> Iterator[str]:
    yield f"Tuning {tuning.name}, for {tuning.goal}:"
    verb = "On the frontier:" if tuning.is_frontier else "Deploy"
    for winner in tuning.winners:
        yield f"  {verb} {winner.name} {figures(winner)}"
    yield from (f"  {sentence}" for sentence in findings(tuning))
    files = dict.fromkeys(winner.recipe_file for winner in tuning.winners if winner.recipe_file)
    yield from (f"  Recipe: {results / file}" for file in files)


def figures(winner: Winner) -> str:
    return (
        f"at concurrency {winner.concurrency:,}: {winner.tok_s_per_gpu:,.0f} tok/s per GPU on "
        f"{counted(winner.gpus, 'GPU')}, TTFT {winner.ttft_ms:,.0f} ms, "
        f"TPOT {winner.tpot_ms:.1f} ms"
    )


def findings(tuning: Tuning) -> Iterator[str]:
    if not tuning.winners:
        yield "No measured point meets the goal."
    if tuning.runner_up:
        name, lead = tuning.runner_up
        side = "ahead of" if lead >= 0 else "behind"
        yield f"It is {abs(lead):.0%} {side} the best measured point of {name}."
    for winner in tuning.winners[:1] if not tuning.is_frontier else ():
        checks = counted(winner.checks, "accuracy check") if winner.checks else "no accuracy check"
        yield f"It has had {counted(winner.runs, 'run')} and {checks}."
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
    if (error := tuning.prediction_error) is not None:
        yield f"The TPOT that was predicted before each launch had a median error of {error:.0%}."
    yield _outlook(tuning)


def _outlook(tuning: Tuning) -> str:
    better = f"another point is over {tuning.tolerance:.0%} better"
    chance = f"The chance that {better} is {odds(tuning.chance)}."
    if tuning.state == "failed":
        return "It was given up, since no candidate gave a point. Make the recipe work first."
    if tuning.state == "running":
        return f"It has not ended: run the same command to go on. {chance}"
    if tuning.state == "budget":
        return (
            f"The budget ended it. {chance} Going on is expected to gain {tuning.gain:.0%}, and "
            f"the next launch takes about {figure(tuning.next_gpu_hours)} GPU-hours."
        )
    return chance
