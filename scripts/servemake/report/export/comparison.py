"""Lays out comparisons as table rows, and as Markdown for a comment on a pull request."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from servemake.analysis.compare import INTERPOLATED, Comparison, Match, what_changed
from servemake.analysis.noise import Change
from servemake.metrics.columns import COLUMNS
from servemake.metrics.wording import counted, figure, listed
from servemake.report.markdown import escaped, table

LATENCIES = ("tpot_p50_ms", "ttft_p50_ms")
_LONGEST_COMMENT = 60_000  # GitHub takes 65,536 characters
_MOST_ROWS, _MOST_DIFFERENCES = 100, 15


def cells(match: Match) -> tuple[str, ...]:
    """Returns the workload, load, verdict, throughput, LATENCIES and gain at equal speed."""
    changes = match.throughput, *map(match.changes.get, LATENCIES)
    return (
        match.row.workload.label,
        match.row.load_label,
        match.verdict,
        *("" if one is None or INTERPOLATED in match.changes else _shown(one) for one in changes),
        _percent(match.at_equal_speed) if match.at_equal_speed else "",
    )


def _percent(change: Change) -> str:
    return f"{change.percent:+z.1f}% ±{change.noise_percent:.1f}"


def _shown(change: Change) -> str:
    return f"{figure(change.before)} → {figure(change.after)} ({_percent(change)})"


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
    """Puts the verdict first, then a line for each recipe, then the details of those that moved."""
    ordered = sorted(comparisons, key=lambda one: (not one.regressed, not _has_moved(one)))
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
    detailed = [one for one in ordered if _has_moved(one) or (one.matches and len(ordered) == 1)]
    lines += _remarks([one for one in ordered if one not in detailed])
    text = "\n".join(lines)
    for details in ("\n".join(_details(one)) for one in detailed):
        if len(text) + len(details) > _LONGEST_COMMENT:
            return f"{text}\n\nThe other details are left out for length.\n"
        text += f"\n{details}"
    return f"{text}\n"


def _has_moved(comparison: Comparison) -> bool:
    return comparison.regressed or _verdict(comparison) == "better"


def _remarks(comparisons: Sequence[Comparison]) -> list[str]:
    """Gives each remark once, with the recipes that it is about unless it is about them all."""
    about = defaultdict(list)
    for comparison in comparisons:
        for text in comparison.remarks:
            about[text].append(comparison.after.name)
    items = []
    for text, names in islice(about.items(), _MOST_DIFFERENCES):
        whom = "" if len(names) == len(comparisons) else f"{listed(names, 3, ', ')}: "
        items.append(f"- {escaped(whom + text)}")
    summary = "\n<details><summary>Remarks on the recipes that did not move</summary>\n"
    return [summary, *items, "\n</details>"] if items else []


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
