from typing import TYPE_CHECKING, Annotated

import typer

from servemake.cli.output import JsonOption, print_json, print_table
from servemake.errors import InputError
from servemake.messages import print_message

if TYPE_CHECKING:
    from servemake.analysis.compare import Change, Comparison

_SIDE = "A recipe's name, path or topology; NAME~1; result files; or a points.csv."


def compare(
    before: Annotated[str, typer.Argument(metavar="A", help=_SIDE)],
    after: Annotated[str, typer.Argument(metavar="B", help="The same.")],
    threshold: Annotated[
        float | None,
        typer.Option(min=0, help="Without repeats, the percent that is noise. Default: 3."),
    ] = None,
    json: JsonOption = False,
) -> None:
    """Tell whether B is better or worse than A, beyond noise. A regression exits with 1.

    Example: servemake compare quickstart-1p1d quickstart-2p1d
    """
    from servemake.analysis import compare as comparing
    from servemake.cli.compare_arguments import pairs_to_compare
    from servemake.metrics.collect import collect
    from servemake.study.study import open_study

    study = open_study()
    known = collect(study.layout, study.inventory(), study.settings).series
    noise = study.settings.noise_percent if threshold is None else threshold
    pairs = pairs_to_compare(known, before, after, study.settings)
    comparisons = [comparing.compare(*pair, noise) for pair in pairs]
    for comparison in comparisons:
        print_message(f"{comparison.before.name} -> {comparison.after.name}: {comparison.summary}")
        for name, old, new in comparison.differences:
            print_message(f"  {name}: {old} -> {new}")
        (_print_json if json else _print_table)(comparison)
        for remark in comparison.remarks:
            print_message(remark)
    if not any(comparison.matches or comparison.broken for comparison in comparisons):
        raise InputError(f"{before} and {after} have no valid point of the same workload and load.")
    raise typer.Exit(any(comparison.regressed for comparison in comparisons))


def _print_json(comparison: "Comparison") -> None:
    for match in comparison.matches:
        changes = {
            column: {**change._asdict(), "percent": change.percent}
            for column, change in match.changes.items()
        }
        first, deciding = next(iter(match.changes.items()))
        line = {
            "a": comparison.before.name,
            "b": comparison.after.name,
            "isl": match.row.isl,
            "osl": match.row.osl,
            "concurrency": match.row.concurrency,
            "request_rate": match.row.rate,
            "verdict": match.verdict,
            "throughput_percent": None if first.endswith("_ms") else deciding.percent,
            "at_equal_interactivity_percent": match.at_equal_interactivity,
            "noise_measured": deciding.noise_measured,
            "simulated": comparison.after.setup.simulated,
            "changes": changes,
        }
        print_json(line)


def _print_table(comparison: "Comparison") -> None:
    from servemake.metrics.columns import figure
    from servemake.metrics.tables import THROUGHPUT

    def shown(change: "Change | None") -> str:
        if change is None:
            return ""
        return f"{figure(change.before)} -> {figure(change.after)} ({change.percent:+z.1f}%)"

    in_total = any("output_tok_s" in match.changes for match in comparison.matches)
    columns = ("output_tok_s" if in_total else THROUGHPUT, "tpot_p50_ms", "ttft_p50_ms")
    rows = [
        (
            match.row.workload.label,
            match.row.load_label,
            match.verdict,
            *(shown(match.changes.get(column)) for column in columns),
            "" if (gain := match.at_equal_interactivity) is None else f"{gain:+z.1f}%",
        )
        for match in comparison.matches
    ]
    if rows:
        print_table(("workload", "load", "verdict", *columns, "at equal interactivity"), rows)
