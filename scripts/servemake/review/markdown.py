"""Writes the review of a pull request in Markdown."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from servemake.checks.finding import Finding
from servemake.checks.survey import Survey
from servemake.checks.table import RULES
from servemake.formats.labels import label
from servemake.formats.points import Point
from servemake.report.markdown import escaped, table
from servemake.review.base import Base
from servemake.review.changes import DeploymentChange, Review
from servemake.study.study import open_study

# A comment on GitHub holds 65,536 characters.
MOST_FINDINGS, MOST_CHANGES, MOST_DIFFERENCES = 60, 25, 15


def write_review(survey: Survey, specs: list[str], base: Base, site: Path | None) -> str:
    study = open_study({"rehearse": False} | ({"site": str(site)} if site else {}))
    review, findings = Review(study, survey.site, specs, base), survey.checker.findings()
    lines = [
        *_headline(review, findings, base),
        *_findings(findings),
        *_changes(review),
        *_verdicts(survey, findings),
    ]
    return "\n".join(lines) + "\n"


def _headline(review: Review, findings: list[Finding], base: Base) -> Iterator[str]:
    changes, errors = review.changes, sum(f.severity == "error" for f in findings)
    inaccurate = sum(change.accuracy.startswith("FAILED") for change in changes)
    costs = [change.cost for change in changes if change.cost]
    bound = "about" if all(cost.from_earlier_runs for cost in costs) else "at most"
    new = sum(change.is_new for change in changes)
    yield f"# Review against {escaped(base.name)}: {'fail' if errors or inaccurate else 'pass'}"
    yield ""
    yield f"- {errors} error(s) and {len(findings) - errors} warning(s)."
    if inaccurate:
        yield f"- {inaccurate} deployment(s) failed their accuracy check."
    yield (
        f"- Deployments: {len(changes) - new} changed, {new} new, {len(review.removed)} "
        f"removed or broken, {review.unchanged} unchanged."
    )
    yield (
        f"- {sum(len(change.stale) for change in changes)} stale point(s) to measure"
        + (f", for {bound} {sum(cost.gpu_hours for cost in costs):,.2f} GPU-hours" if costs else "")
        + f". {sum(len(change.reusable) for change in changes)} stored point(s) can be reused."
    )


def _findings(findings: list[Finding]) -> Iterator[str]:
    if findings:
        worst = sorted(findings, key=lambda finding: finding.severity)
        rows = [(f.severity, f"{f.path}:{f.line}", f.rule, f.message) for f in worst]
        yield "\n## Findings"
        yield from table(("Severity", "Where", "Rule", "Cause and fix"), rows, MOST_FINDINGS)


def _changes(review: Review) -> Iterator[str]:
    yield "\n## What changed in effect"
    if not review.changes and not review.removed:
        yield "\nNothing that is measured. No point becomes stale."
    ordered = sorted(review.changes, key=lambda change: change.is_new)
    for change in ordered[:MOST_CHANGES]:
        yield from _change(change)
    if rest := ordered[MOST_CHANGES:]:
        yield f"\nAnd {len(rest)} more deployment(s), which the totals include."
    if review.removed:
        yield f"\nRemoved, or no longer plannable: {escaped(', '.join(review.removed), 2000)}"


def _change(change: DeploymentChange) -> Iterator[str]:
    variant, deployment = change.variant, change.variant.deployment
    yield f"\n### {escaped(variant.name)}{' (not in the base)' if change.is_new else ''}\n"
    yield f"- {escaped(variant.selector)}: {deployment.topology} on {deployment.nodes} node(s)"
    yield f"- Stale: {_points(change.stale)}" + (f"; {change.cost}" if change.cost else "")
    yield f"- Stored and reusable: {_points(change.reusable)}"
    yield f"- Accuracy: {escaped(change.accuracy)}"
    if deployment.faked_work:
        yield f"- Faked work: {escaped(', '.join(deployment.faked_work))}"
    if change.differences:
        yield from table(("Setting", "Before", "Now"), change.differences, MOST_DIFFERENCES)


def _verdicts(survey: Survey, findings: list[Finding]) -> Iterator[str]:
    rows = []
    for name in RULES:
        own = [finding.severity for finding in findings if finding.rule == name]
        reasons = {why: None for f, why in survey.checker.silenced.items() if f.rule == name}
        verdict = "fail" if own else "pass" if name in survey.checker.tried else "not applicable"
        notes = [f"{own.count(kind)} {kind}(s)" for kind in ("error", "warning") if kind in own]
        rows.append((name, verdict, "; ".join([*notes, *(f"silenced: {why}" for why in reasons)])))
    order = ("fail", "pass", "not applicable")
    yield "\n## Rules"
    yield from table(("Rule", "Verdict", ""), sorted(rows, key=lambda row: order.index(row[1])))


def _points(points: Iterable[Point]) -> str:
    return escaped("; ".join(map(label, points)), 600) or "none"
