from typing import TYPE_CHECKING, Annotated

import typer

from servemake.cli.output import JsonOption, print_json, print_table, print_text
from servemake.errors import InputError
from servemake.messages import print_message

if TYPE_CHECKING:
    from servemake.analysis.compare import Comparison

_SIDE = "A recipe's name, path, topology or glob; NAME~1; an attempt; result files; a points.csv."


def compare(
    before: Annotated[str, typer.Argument(metavar="A", help=_SIDE)],
    after: Annotated[str, typer.Argument(metavar="B", help="The same.")],
    threshold: Annotated[
        float | None,
        typer.Option(min=0, help="Without repeats, the percent by which runs differ. Default: 3."),
    ] = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Write a comment for a pull request to stdout.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Tell whether B is better or worse than A, beyond noise. A regression exits with 1.

    Example: servemake compare quickstart-1p1d quickstart-2p1d
    """
    from servemake.analysis import compare as comparing
    from servemake.cli.compare_arguments import pairs_in_study, pairs_of_tables
    from servemake.metrics.collect import Collector
    from servemake.report.export.comparison import as_markdown
    from servemake.study.inventory import take_inventory
    from servemake.study.study import open_study

    if json and markdown:
        raise InputError("Give either --json or --markdown.")
    study = open_study()
    if (pairs := pairs_of_tables(before, after)) is None:
        collector = Collector(study.layout, take_inventory(study), study.settings)
        pairs = pairs_in_study(collector, before, after, study.settings, study.site.cluster or "")
    noise = study.settings.noise_percent if threshold is None else threshold
    comparisons = [comparing.compare(*pair, noise) for pair in pairs]
    for comparison in () if markdown else comparisons:
        print_message(f"{comparison.before.name} -> {comparison.after.name}: {comparison.summary}")
        for name, old, new in comparison.differences:
            print_message(f"  {name}: {old} -> {new}")
        (_print_json if json else _print_table)(comparison)
        for text in (*comparison.failures, *comparison.remarks):
            print_message(text)
    is_first_night = "~" in before and not any(old.rows for old, _ in pairs)
    if not (is_first_night or any(c.matches or c.failures or c.lengths for c in comparisons)):
        raise InputError(f"{before} and {after} have no valid point of the same workload and load.")
    regressed = [comparison.after.name for comparison in comparisons if comparison.regressed]
    if markdown:
        print_text(as_markdown(comparisons))
    elif len(comparisons) > 1:
        print_message(f"Regressed: {', '.join(regressed) or 'none'}, of {len(comparisons)}.")
    raise typer.Exit(bool(regressed))


def _print_json(comparison: "Comparison") -> None:
    sides = {"a": comparison.before.name, "b": comparison.after.name}
    for match in comparison.matches:
        changes = {
            column: {**change._asdict(), "percent": change.percent}
            for column, change in match.changes.items()
        }
        line = {
            "isl": match.row.isl,
            "osl": match.row.osl,
            "concurrency": match.row.concurrency,
            "request_rate": match.row.rate,
            "verdict": match.verdict,
            "throughput_column": comparison.column,
            "throughput_percent": match.throughput and match.throughput.percent,
            "at_equal_interactivity_percent": match.at_equal_interactivity,
            "noise_measured": match.deciding[1].noise_measured,
            "simulated": comparison.after.setup.simulated,
            "changes": changes,
        }
        print_json(sides | line)
    for text in comparison.failures:
        print_json(sides | {"verdict": "failed", "reason": text})


def _print_table(comparison: "Comparison") -> None:
    from servemake.report.export.comparison import LATENCIES, cells

    if comparison.matches:
        columns = comparison.column, *LATENCIES, "at equal interactivity"
        print_table(("workload", "load", "verdict", *columns), map(cells, comparison.matches))
