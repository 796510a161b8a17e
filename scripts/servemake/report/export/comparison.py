"""Lays out comparisons as table rows, and as Markdown for a comment on a pull request."""

from collections.abc import Iterator, Sequence

from servemake.analysis.compare import INTERPOLATED, Comparison, Match, what_changed
from servemake.analysis.noise import Change
from servemake.metrics.columns import COLUMNS, counted, figure
from servemake.report.markdown import escaped, table

LATENCIES = ("tpot_p50_ms", "ttft_p50_ms")
_LONGEST_COMMENT = 60_000  # GitHub takes 65,536 characters
_MOST_ROWS, _MOST_DIFFERENCES = 100, 15


def cells(match: Match) -> tuple[str, ...]:
    """Returns the workload, load, verdict, throughput, LATENCIES and gain at equal speed."""
    gain = match.at_equal_interactivity
    changes = match.throughput, *map(match.changes.get, LATENCIES)
    return (
        match.row.workload.label,
        match.row.load_label,
        match.verdict,
        *("" if one is None or INTERPOLATED in match.changes else _shown(one) for one in changes),
        "" if gain is None else f"{gain:+z.1f}%",
    )


def _shown(change: Change) -> str:
    percent = f"{change.percent:+z.1f}% ±{change.noise_percent:.1f}"
    return f"{figure(change.before)} → {figure(change.after)} ({percent})"


def headline(comparison: Comparison) -> str:
    """Gives the cause of a regression, or else the largest change, in one line."""
    if comparison.failures:
        return " ".join(comparison.failures[:2]) + " ..." * (len(comparison.failures) > 2)
    for verdict in ("worse", "better"):
        if moved := [match for match in comparison.matches if match.verdict == verdict]:
            most = max(moved, key=lambda match: abs(match.deciding[1].percent))
            name, change = most.deciding
            what = COLUMNS[name].title if name in COLUMNS else "Throughput at equal interactivity"
            return f"{what} {change.percent:+.1f}% at {most.row.load_label}; {comparison.summary}"
    return comparison.summary


def as_markdown(comparisons: Sequence[Comparison]) -> str:
    """Puts the verdict first, then a line for each recipe, then the details that fit."""
    ordered = sorted(comparisons, key=lambda one: not one.regressed)
    regressed, total = sum(one.regressed for one in ordered), counted(len(ordered), "recipe")
    rows = [
        (one.after.name, _verdict(one), headline(one), what_changed(one.differences))
        for one in ordered
    ]
    verdict = f"Regression in {regressed} of" if regressed else "No regression in"
    lines = [f"## {verdict} {total}"]
    if any(one.after.setup.simulated for one in ordered):
        lines.append("\n**Simulated numbers say nothing about any real model or GPU.**")
    lines += table(("Recipe", "Verdict", "Result", "What changed"), rows, _MOST_ROWS)
    text = "\n".join(lines)
    for details in ("\n".join(_details(one)) for one in ordered if one.matches or one.failures):
        if len(text) + len(details) > _LONGEST_COMMENT:
            return f"{text}\n\nThe other details are left out for length.\n"
        text += f"\n{details}"
    return f"{text}\n"


def _verdict(comparison: Comparison) -> str:
    verdicts = {match.verdict for match in comparison.matches}
    if comparison.regressed:
        return "REGRESSED"
    return "better" if "better" in verdicts else "within noise" if verdicts else "not compared"


def _details(comparison: Comparison) -> Iterator[str]:
    yield f"\n<details{' open' * comparison.regressed}><summary>"
    yield f"\n{escaped(comparison.before.name)} → {escaped(comparison.after.name)}\n\n</summary>\n"
    yield from (f"- **{escaped(text)}**" for text in comparison.failures[:_MOST_ROWS])
    if comparison.matches:
        columns = (COLUMNS[key].label("") for key in (comparison.column, *LATENCIES))
        headings = "Workload", "Load", "Verdict", *columns, "At equal interactivity"
        yield from table(headings, list(map(cells, comparison.matches)), _MOST_ROWS)
    if comparison.differences:
        yield from table(("Setting", "Before", "After"), comparison.differences, _MOST_DIFFERENCES)
    yield from (f"\n{escaped(text)}" for text in comparison.remarks)
    yield "\n</details>"
