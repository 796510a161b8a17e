"""`servemake search` finds an endpoint's highest concurrency within an SLO, or its frontier."""

from typing import Annotated

import typer
from typer import Option

from servemake.cli.accuracy import Model, Url
from servemake.cli.output import JsonOption, SaveOption, print_json, print_table
from servemake.errors import InputError
from servemake.messages import print_message

_ENDINGS = {"highest": " --max-concurrency ended it.", "invalid": " Higher loads were invalid."}


def search(
    url: Url,
    isl: Annotated[int, Option(help="Prompt tokens, template included.")],
    osl: Annotated[int, Option(help="Output tokens.")],
    slo: Annotated[
        str, Option(help="Limits such as ttft_p99_ms or e2e_p50_ms, which must all hold.")
    ] = "ttft_p95_ms=10000,tpot_p95_ms=50",
    frontier: Annotated[bool, Option("--frontier", help="Find the whole curve instead.")] = False,
    tolerance: Annotated[float, Option(help="Relative to the result.")] = 0.05,
    min_concurrency: Annotated[int, Option(help="The lowest that is tried.")] = 1,
    max_concurrency: Annotated[int, Option(help="The highest that is tried.")] = 8192,
    rounds: Annotated[int, Option(min=1, help="Requests per unit of concurrency.")] = 10,
    range_ratio: Annotated[float, Option(help="Draw lengths from RATIO x length to length.")] = 1,
    chat: Annotated[bool, Option("--chat", help="Use the chat endpoint.")] = False,
    model: Model = None,
    tokenizer: Annotated[str | None, Option(help="Default: the model's.")] = None,
    stall_timeout: Annotated[float, Option(min=0.1, help="As for `load`.")] = 60,
    save: SaveOption = None,
    json: JsonOption = False,
) -> None:
    """Finds the highest concurrency that meets an SLO. It prints only full-length points.

    Example: servemake search http://localhost:8000 --isl 1024 --osl 128 --slo tpot_p95_ms=20
    """
    from msgspec.structs import asdict

    from servemake.cli.endpoint_session import discover, keeper, measure_load
    from servemake.cli.load_sweep import rounded
    from servemake.client.run_point import Client, RunOptions
    from servemake.formats.labels import goal
    from servemake.formats.points import Limits, Load, Search
    from servemake.metrics.settings import MAX_FAILED_FRACTION, Slo
    from servemake.metrics.summary import summarize
    from servemake.recipes.schema.goals import SearchGoal
    from servemake.recipes.yaml.structs import convert_struct
    from servemake.search.concurrency import run_search
    from servemake.search.observations import Observation, observe

    if not all("=" in term for term in slo.split(",")):
        raise InputError(f"--slo takes limits such as tpot_p95_ms=50, not {slo!r}.")
    terms = dict(term.strip().split("=", 1) for term in slo.split(","))
    bounds = {"min_concurrency": min_concurrency, "max_concurrency": max_concurrency}
    convert_struct({"tolerance": tolerance, **bounds}, SearchGoal, "search")
    load = Load(
        isl=isl,
        osl=osl,
        concurrency=1,
        requests=rounds,
        range_ratio=range_ratio,
        chat_endpoint=chat,
    )
    asked = Search(
        load=load,
        goal="frontier" if frontier else "slo",
        limits=() if frontier else tuple(convert_struct(terms, Slo, "--slo").limits),
        tolerance=tolerance,
        lowest=min_concurrency,
        highest=max_concurrency,
        fixed_warmup=1,
    )
    endpoint, simulated = discover(url, model, tokenizer)
    client = Client(endpoint)
    client.prepare([load])
    keep = keeper(save, endpoint, [asked])
    rows: dict[int, dict[str, object]] = {}

    def take(point: Load, limits: Limits) -> Observation:
        name = f"{'' if asked.covers(point) else 'probe at '}concurrency {point.concurrency}"
        options = RunOptions(
            stall_timeout_s=stall_timeout, give_up_above=MAX_FAILED_FRACTION, limits=limits
        )
        sent, records, reason = measure_load(client, point, name, options)
        seen = observe(asked, point, None if reason else records)
        if asked.covers(sent):
            keep(sent, records)
            rows[point.concurrency] = {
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
        keys = ["concurrency", "output_tok_s", *latencies, "reason"]
        print_table(keys, ([rounded(row[key]) for key in keys] for row in shown))
    found = f"concurrency {', '.join(map(str, result.found))}" if result.found else "nothing"
    label = " These numbers are simulated." * simulated
    print_message(f"For {goal(asked)}: {found}.{_ENDINGS.get(result.ended_by, '')}{label}")
    raise typer.Exit(int(not result.found))
