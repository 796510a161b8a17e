"""`servemake search` finds an endpoint's highest concurrency or longest input, or its frontier."""

from enum import StrEnum
from typing import Annotated

import typer
from typer import Option

from servemake.cli.accuracy import Model, Url
from servemake.cli.output import JsonOption, SaveOption, print_json, print_table
from servemake.errors import InputError
from servemake.messages import print_message


class Goal(StrEnum):
    slo = "slo"
    frontier = "frontier"
    length = "length"


def search(
    url: Url,
    osl: Annotated[int, Option(help="Output tokens.")],
    isl: Annotated[int | None, Option(help="Prompt tokens, template included.")] = None,
    goal: Annotated[
        Goal, Option(help="The SLO's highest concurrency, the curve, or the SLO's longest input.")
    ] = Goal.slo,
    slo: Annotated[
        str, Option(help="Limits such as ttft_p99_ms or e2e_p50_ms, which must all hold.")
    ] = "ttft_p95_ms=10000,tpot_p95_ms=50",
    frontier: Annotated[bool, Option("--frontier", help="Short for --goal frontier.")] = False,
    tolerance: Annotated[float, Option(help="Relative to the result.")] = 0.05,
    min_concurrency: Annotated[int, Option(help="The lowest that is tried.")] = 1,
    max_concurrency: Annotated[int, Option(help="The highest that is tried.")] = 8192,
    concurrency: Annotated[
        int | None, Option(min=1, help="Requests in flight, for --goal length. Default: 1.")
    ] = None,
    min_isl: Annotated[int, Option(help="The shortest input that is tried.")] = 128,
    max_isl: Annotated[int, Option(help="The longest, if the context allows it.")] = 1_000_000,
    rounds: Annotated[int, Option(min=1, help="Requests per unit of concurrency.")] = 10,
    range_ratio: Annotated[float, Option(help="Draw lengths from RATIO x length to length.")] = 1,
    chat: Annotated[bool, Option("--chat", help="Use the chat endpoint.")] = False,
    model: Model = None,
    tokenizer: Annotated[str | None, Option(help="Default: the model's.")] = None,
    stall_timeout: Annotated[float, Option(min=0.1, help="As for `load`.")] = 60,
    save: SaveOption = None,
    json: JsonOption = False,
) -> None:
    """Finds the highest concurrency, or the longest input, that meets an SLO.

    Example: servemake search http://localhost:8000 --isl 1024 --osl 128 --slo tpot_p95_ms=20
    """
    from msgspec.structs import asdict

    from servemake.cli.endpoint_session import discover, keeper, measure_load
    from servemake.cli.load_sweep import rounded
    from servemake.client.http.target import Target
    from servemake.client.run_options import RunOptions
    from servemake.client.run_point import Client
    from servemake.formats import labels
    from servemake.formats.points import Limits, Load, Search
    from servemake.metrics.settings import MAX_FAILED_FRACTION, Slo
    from servemake.metrics.summary import summarize
    from servemake.recipes.schema.goals import SearchGoal
    from servemake.recipes.yaml.structs import convert_struct
    from servemake.search.observations import Observation, observe
    from servemake.search.run import run_search

    if not all("=" in term for term in slo.split(",")):
        raise InputError(f"--slo takes limits such as tpot_p95_ms=50, not {slo!r}.")
    terms = dict(term.strip().split("=", 1) for term in slo.split(","))
    is_length = goal == Goal.length
    if is_length and (isl is not None or frontier):
        raise InputError("--goal length takes no --isl or --frontier. --max-isl bounds it.")
    if not is_length and (isl is None or concurrency):
        raise InputError("Give --isl and no --concurrency, or else --goal length.")
    goal = Goal.frontier if frontier else goal
    frontier = goal == Goal.frontier
    bounds = {"min_concurrency": min_concurrency, "max_concurrency": max_concurrency}
    bounds |= {"min_isl": min_isl, "max_isl": max_isl}
    convert_struct({"goal": goal.value, "tolerance": tolerance, **bounds}, SearchGoal, "search")
    load = Load(
        isl=min_isl if isl is None else isl,
        osl=osl,
        concurrency=concurrency or 1,
        requests=rounds,
        range_ratio=range_ratio,
        chat_endpoint=chat,
    )
    asked = Search(
        load=load,
        goal=goal.value,
        limits=() if frontier else tuple(convert_struct(terms, Slo, "--slo").limits),
        tolerance=tolerance,
        lowest=min_isl if is_length else min_concurrency,
        highest=max_isl if is_length else max_concurrency,
        fixed_warmup=1,
    )
    endpoint, simulated = discover(url, model, tokenizer)
    if is_length:
        asked = asked.within(Target(url).context_length(endpoint.model))
    client = Client(endpoint)
    client.prepare([load])
    keep = keeper(save, endpoint, [asked])
    rows: dict[int, dict[str, object]] = {}

    def take(point: Load, limits: Limits) -> Observation:
        name = f"{'' if asked.covers(point) else 'probe at '}{asked.axis} {asked.level_of(point)}"
        options = RunOptions(
            stall_timeout_s=stall_timeout, give_up_above=MAX_FAILED_FRACTION, limits=limits
        )
        sent, records, reason = measure_load(client, point, name, options)
        seen = observe(asked, point, None if reason else records)
        if asked.covers(sent):
            keep(sent, records)
            rows[seen.level] = {
                **{"model": endpoint.model, "simulated": simulated},
                **{"valid": not reason, "reason": reason},
                "meets_slo": None if frontier or reason else seen.passes,
                **asdict(summarize(point, records)),
            }
        return seen

    result = run_search(asked, [], take)
    keep(asked, result)
    shown = [rows[level] | {"found": level in result.found} for level in sorted(rows)]
    if json:
        for row in shown:
            print_json(row)
    else:
        limited = [f"{latency}_p{rank}_ms" for latency, rank, _ in asked.limits]
        latencies = [*limited, "meets_slo"] if limited else ["ttft_p50_ms", "tpot_p50_ms"]
        keys = [asked.axis, "output_tok_s", *latencies, "reason"]
        print_table(keys, ([rounded(row[key]) for key in keys] for row in shown))
    found = f"{labels.answer(asked, result.found)}, {labels.ending(asked, result.ended_by)}"
    label = " These numbers are simulated." * simulated
    print_message(f"For {labels.goal(asked)}: {found}.{label}")
    raise typer.Exit(int(not result.found))
