"""`servemake load` measures any OpenAI-compatible endpoint."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from servemake.cli.output import JsonOption, SaveOption
from servemake.errors import InputError
from servemake.messages import print_message

if TYPE_CHECKING:
    from servemake.formats.points import Load


class Arrivals(StrEnum):
    poisson = "poisson"
    constant = "constant"
    gamma = "gamma"


class TimeUnit(StrEnum):
    ms = "ms"
    s = "s"


class TurnLengths(StrEnum):
    whole = "whole"
    new = "new"


class Vendor(StrEnum):
    nvidia = "nvidia"
    amd = "amd"


def load(
    url: Annotated[str, typer.Argument(help="Such as http://localhost:8000.")],
    isl: Annotated[
        str | None, Option(metavar="N[,N...]", help="Prompt tokens, template included.")
    ] = None,
    osl: Annotated[int | None, Option(help="Output tokens.")] = None,
    concurrency: Annotated[
        str | None, Option(metavar="N[,N...]", help="Requests in flight; one point for each.")
    ] = None,
    requests: Annotated[
        int | None, Option(help="Per point. Default: 10 x concurrency, or a file's lines.")
    ] = None,
    warmup: Annotated[int, Option(help="Unmeasured requests before each point.")] = 0,
    chat: Annotated[bool, Option("--chat", help="Use the chat endpoint.")] = False,
    chat_template: Annotated[
        bool, Option("--chat-template", help="Apply the template of --tokenizer in the client.")
    ] = False,
    trust_remote_code: Annotated[
        bool, Option("--trust-remote-code", help="Let --chat-template run the model's Python file.")
    ] = False,
    model: Annotated[str | None, Option(help="Default: the first that the server lists.")] = None,
    tokenizer: Annotated[
        str | None, Option(help="Folder, tokenizer.json or hub id. Default: the model's.")
    ] = None,
    range_ratio: Annotated[float, Option(help="Draw lengths from RATIO x length to length.")] = 1,
    seed: Annotated[int, Option(help="Fixes lengths and arrivals.")] = 0,
    rate: Annotated[float | None, Option(help="Open loop: requests per second.")] = None,
    arrivals: Annotated[Arrivals, Option(help="Gaps between requests.")] = Arrivals.poisson,
    burstiness: Annotated[float, Option(help="Shape of gamma gaps; below 1 is burstier.")] = 1,
    prefix: Annotated[int, Option(help="Tokens of --isl that all prompts share.")] = 0,
    turns: Annotated[int, Option(help="Requests per conversation.")] = 1,
    dataset: Annotated[Path | None, Option(help="JSON or JSON Lines file of prompts.")] = None,
    trace: Annotated[Path | None, Option(help="Trace of requests or sessions.")] = None,
    trace_speed: Annotated[
        float | None, Option(help="Replay speed. Default: 1, or no timing with --concurrency.")
    ] = None,
    trace_block_tokens: Annotated[
        int | None, Option(min=1, help="Tokens for each hash id. Default: what fits the trace.")
    ] = None,
    trace_time_unit: Annotated[
        TimeUnit | None, Option(help="Of `timestamp`. Default: ms, and s in Bailian's traces.")
    ] = None,
    trace_lengths: Annotated[
        TurnLengths | None, Option(help="A turn's `input_length`: all its prompt, or the new part.")
    ] = None,
    ignore_eos: Annotated[bool, Option(help="Make the model write all --osl tokens.")] = True,
    repeat_prompts: Annotated[
        bool, Option("--repeat-prompts", help="Same prompts every time, to warm a prefix cache.")
    ] = False,
    reuse_connections: Annotated[
        bool, Option("--reuse-connections", help="Keep connections open between requests.")
    ] = False,
    max_failed_fraction: Annotated[
        float, Option(min=0, max=1, help="More failures make a point invalid.")
    ] = 0.001,
    stall_timeout: Annotated[
        float, Option(min=0.1, help="Seconds without a token on any stream that end a point.")
    ] = 60,
    processes: Annotated[
        int | None, Option(min=1, max=256, help="Default: by concurrency and cores.")
    ] = None,
    gpus: Annotated[int | None, Option(min=1, help="The server's GPUs, for rates per GPU.")] = None,
    metrics: Annotated[
        str | None, Option(metavar="URL", help="An engine's /metrics, for its KV use and queue.")
    ] = None,
    power: Annotated[
        Vendor | None, Option(help="Sample all GPUs of this machine, for joules per token.")
    ] = None,
    save: SaveOption = None,
    json: JsonOption = False,
) -> None:
    """Measure an OpenAI-compatible endpoint. Its API key is read from OPENAI_API_KEY.

    Example: servemake load http://localhost:8000 --isl 1024 --osl 128 --concurrency 8,32
    """
    import os

    # Starting numpy's thread pool costs more CPU than a short point does.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from msgspec.structs import replace

    from servemake.cli import load_sweep
    from servemake.cli.endpoint_session import discover, keeper
    from servemake.client.load.limits import check_point
    from servemake.client.telemetry.power import PowerLog, power_command
    from servemake.formats.points import Load

    source = Load(
        isl=0,
        osl=0,
        concurrency=1,
        requests=1,
        dataset=str(dataset) if dataset else None,
        trace=str(trace) if trace else None,
        trace_block_tokens=trace_block_tokens,
        trace_time_unit=trace_time_unit.value if trace_time_unit else None,
        trace_lengths=trace_lengths.value if trace_lengths else None,
    )
    lines = _count_lines(source)
    trace_options = (trace_speed, trace_block_tokens, trace_time_unit, trace_lengths)
    for has_no_effect, cause in (
        (lines and isl is not None, "The file gives the prompts, so leave out --isl."),
        (
            trace and (osl or range_ratio != 1),
            "A trace gives the lengths: leave out --osl and --range-ratio.",
        ),
        (not trace and any(trace_options), "The --trace-* options need --trace."),
        (
            rate is None and (arrivals != "poisson" or burstiness != 1),
            "--arrivals and --burstiness need --rate.",
        ),
        (arrivals == "constant" and burstiness != 1, "Constant arrivals have no --burstiness."),
    ):
        if has_no_effect:
            raise InputError(cause)
    if not lines and (isl is None or osl is None):
        raise InputError("Give --isl and --osl, or --dataset, or --trace.")
    if trace and trace_speed is None and concurrency is None:
        trace_speed = 1.0
    paced = rate is not None or bool(trace and trace_speed)
    if requests is None and lines:
        requests = lines
    if concurrency is None and not (paced and requests is not None):
        raise InputError("Give --concurrency, or --rate and --requests.")
    counts = _numbers("concurrency", concurrency) or [load_sweep.open_slots(requests)]
    lengths = _numbers("isl", isl) or [0]
    points = [
        replace(
            source,
            isl=length,
            osl=osl or 0,
            concurrency=count,
            requests=10 * count if requests is None else requests,
            warmup=warmup,
            range_ratio=range_ratio,
            seed=seed,
            rate=rate,
            arrivals="gamma" if burstiness != 1 else arrivals.value,
            burstiness=burstiness,
            open_loop=paced,
            chat_template=chat_template,
            # A template can be code, so it is not taken from a model that only the server named.
            chat_endpoint=chat or (chat_template and not (tokenizer or model)),
            reuse_connections=reuse_connections,
            ignore_eos=ignore_eos,
            prefix_tokens=prefix,
            turns=turns,
            trace_speed=trace_speed,
            repeat_prompts=repeat_prompts,
        )
        for length in lengths
        for count in counts
    ]
    for point in points:
        check_point(point)
    endpoint, simulated = discover(url, model, tokenizer)
    endpoint = replace(endpoint, trusts_remote_code=trust_remote_code)
    sweep = load_sweep.LoadSweep(
        max_failed_fraction,
        stall_timeout,
        processes,
        gpus,
        json,
        uncapped=concurrency is None,
        keep=keeper(save, endpoint, points, gpus),
        metrics_url=metrics if not metrics or "://" in metrics else f"http://{metrics}",
        power=PowerLog(power_command(power)) if power else None,
    )
    if not sweep.run(endpoint, points, simulated=simulated):
        raise typer.Exit(1)


def _count_lines(point: "Load") -> int:
    """Returns the requests in the point's file. It also says how a trace was read."""
    from servemake.client.prompts.datasets import read_dataset
    from servemake.client.prompts.traces import read_trace

    if not point.trace:
        return len(read_dataset(point.dataset)) if point.dataset else 0
    trace = read_trace(point)
    told = f"{len(trace)} requests, with blocks of {trace.block_tokens} tokens"
    if trace.children:
        counted = "its whole prompt" if trace.has_whole_prompts else "only what it adds"
        told += f", in {trace.parents.count(-1)} sessions; a turn's input_length is {counted}"
    print_message(f"{point.trace}: {told}.")
    return len(trace)


def _numbers(option: str, text: str | None) -> list[int]:
    try:
        return [] if text is None else [int(part) for part in text.split(",")]
    except ValueError:
        raise InputError(f"--{option} takes numbers such as 8,64, not {text!r}.") from None
