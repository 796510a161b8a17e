"""`servemake needle` and `servemake gsm8k` measure the accuracy of any endpoint."""

import re
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from servemake.cli.output import JsonOption, SaveOption, print_json, print_table
from servemake.messages import print_message

Url = Annotated[str, typer.Argument(help="Such as http://localhost:8000.")]
Model = Annotated[str | None, Option(help="Default: the first that the server lists.")]
_SIMULATED = "This endpoint is simulated: its answers say nothing about any real model."


def needle(
    url: Url,
    lengths: Annotated[
        str | None,
        Option(metavar="N[,N...]", help="Prompt tokens, such as 1K,32K. Default: 1K to 200K."),
    ] = None,
    depths: Annotated[str, Option(metavar="N[,N...]", help="Percent of the prompt.")] = "10,50,90",
    pause: Annotated[float, Option(help="Seconds of rest before each cell.")] = 0,
    chat: Annotated[bool, Option("--chat", help="Use the chat endpoint.")] = False,
    model: Model = None,
    tokenizer: Annotated[str | None, Option(help="For a server that counts no tokens.")] = None,
    timeout: Annotated[float, Option(min=0.1, help="Seconds for each 50K tokens.")] = 180,
    save: SaveOption = None,
    json: JsonOption = False,
) -> None:
    """Hides a fresh number in prompts of each length, at each depth, and asks for it.

    Example: servemake needle http://localhost:8000 --lengths 1K,32K
    """
    from servemake.cli.endpoint_session import discover, keeper
    from servemake.client.http.target import Target
    from servemake.client.run_options import Observer, RunOptions
    from servemake.client.run_point import Client
    from servemake.formats.records import NeedleRecords
    from servemake.metrics.verdict import needle_faults
    from servemake.planning.benchmark.accuracy import needle_points
    from servemake.recipes.schema.goals import NeedleGrid
    from servemake.recipes.yaml.structs import convert_struct

    asked = {
        "lengths": [_tokens(length) for length in lengths.split(",")] if lengths else [],
        "depths": [n.strip(" %") for n in depths.split(",")],
    }
    grid = convert_struct({**asked, "pause_s": pause, "chat": chat}, NeedleGrid, "needle")
    endpoint, simulated = discover(url, model, tokenizer)
    client, options = Client(endpoint), RunOptions(stall_timeout_s=timeout)
    rows, results = [], []
    points = needle_points(grid, Target(url).context_length(endpoint.model))
    keep = keeper(save, endpoint, points)
    for point in points:
        records = client.run_point(point, options, Observer())
        assert isinstance(records, NeedleRecords)
        keep(point, records)
        reason = "; ".join(needle_faults(point, records))
        results.append(result := "failed" if reason else "found" if records.found else "missed")
        rows.append([point.length, point.depth, result, reason or repr(records.answer[:50])])
        print_message(f"needle at {point.depth}% of {point.length} tokens: {result}")
        if json:
            print_json(
                {
                    **{"length": point.length, "depth": point.depth, "result": result},
                    **{"correct": None if reason else records.found, "reason": reason or None},
                    **{"needle": records.needle, "answer": records.answer},
                    **{"prompt_tokens": records.prompt_tokens, "duration_s": records.duration_s},
                    **{"model": endpoint.model, "simulated": simulated},
                }
            )
    if not json:
        print_table(["tokens", "depth %", "result", "answer"], rows)
    print_message(f"Found {results.count('found')} of {len(results)}.")
    if simulated:
        print_message(_SIMULATED)
    raise typer.Exit(int(set(results) != {"found"}))


def _tokens(length: str) -> int | str:
    """1.5K is 1500. Other text is left for the schema to judge."""
    if short := re.fullmatch(r"(\d{1,9}(?:\.\d+)?)([km])", length.strip().lower()):
        return round(float(short[1]) * (1000 if short[2] == "k" else 1_000_000))
    return length.strip()


def gsm8k(
    url: Url,
    data: Annotated[
        Path | None, Option(help="Folder with test.jsonl and train.jsonl. Default: the hub.")
    ] = None,
    limit: Annotated[int | None, Option(min=1, help="Only the first so many questions.")] = None,
    shots: Annotated[int | None, Option(min=0, help="Worked examples. Default: 5.")] = None,
    max_tokens: Annotated[int | None, Option(min=1, help="Default: by the context.")] = None,
    concurrency: Annotated[int, Option(min=1, help="Requests in flight.")] = 64,
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="Default: InferenceX's for the model.")
    ] = None,
    task: Annotated[str, Option(help="Another lm-eval task: a name or a YAML file.")] = "gsm8k",
    model: Model = None,
    save: SaveOption = None,
    json: JsonOption = False,
) -> None:
    """Scores an endpoint on GSM8K through lm-eval, which is installed on first use.

    Example: servemake gsm8k http://localhost:8000 --limit 100
    """
    from contextlib import closing

    from servemake.cli.endpoint_session import discover, keeper, measure
    from servemake.client.accuracy.evals import check_files, with_data
    from servemake.client.http.target import Target
    from servemake.client.run_options import RunOptions
    from servemake.client.run_point import Client
    from servemake.client.tools import LM_EVAL
    from servemake.formats.records import EvalRecords
    from servemake.metrics import accuracy
    from servemake.metrics.settings import ReportSettings
    from servemake.planning.benchmark.accuracy import eval_point
    from servemake.recipes.schema.goals import EvalTask

    endpoint, simulated = discover(url, model, None)
    asked = EvalTask(limit=limit, shots=shots, max_tokens=max_tokens, concurrency=concurrency)
    point = eval_point(task, asked, Target(url).context_length(endpoint.model))
    check_files(point := with_data(point, str(data) if data else None))
    keep = keeper(save, endpoint, [point])
    with closing(Client(endpoint, lm_eval=LM_EVAL.python(LM_EVAL.in_cache))) as client:
        records = measure(client, point, task, RunOptions())
    assert isinstance(records, EvalRecords)
    keep(point, records)
    if records.error:
        print_message(f"There is no score: {records.error}")
        raise typer.Exit(1)
    if threshold is None:
        threshold = accuracy.threshold(task, endpoint.model, ReportSettings())
    scores = [
        {
            **{"task": task, "metric": metric, "score": score, "stderr": stderr},
            **{"samples": records.samples, "threshold": threshold},
            "passed": None if threshold is None else score >= threshold,
            **{"model": endpoint.model, "simulated": simulated},
        }
        for metric, (score, stderr) in records.scores.items()
    ]
    if json:
        for score in scores:
            print_json(score)
    else:
        headings = ["task", "metric", "score", "samples", "threshold", "passed"]
        print_table(headings, ([score[key] for key in headings] for score in scores))
    if simulated:
        print_message(_SIMULATED)
    raise typer.Exit(int(any(score["passed"] is False for score in scores)))
