"""Applies the rules to recipes and files, and turns their problems into findings."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from servemake.checks import table
from servemake.checks.finding import Finding, Problem, problem_of
from servemake.checks.fitting import Fitter
from servemake.checks.reading import read_text
from servemake.checks.rules.text import lost_values
from servemake.checks.settings import CheckSettings
from servemake.checks.silencing import (
    SilenceComment,
    faulty_comments,
    find_comments,
    reason_for_silence,
)
from servemake.checks.subjects import File, Subject
from servemake.checks.table import RULES, SILENCEABLE, Kind, Rule
from servemake.errors import InputError, suggestion
from servemake.recipes.recipe import Recipe
from servemake.recipes.schema.site import Site

# The planner refuses what these rules find, in other words. The user is told only once.
_SAID_BY_PLANNER_TOO = {"too-few-gpus", "too-few-nodes", "idle-gpus"}
_ABOUT_SIZES = re.compile(r"too few|its parallel sizes|GPU")


def check_before_submission(
    recipes: Sequence[Recipe], site: Site, settings: CheckSettings, *, are_planned: bool = False
) -> dict[str, list[Finding]]:
    """Returns findings by selector. It skips comments and siblings, which never block."""
    found, fitter = {}, Fitter(site)
    for recipe in recipes:
        checker = Checker(settings, fitter)
        checker.check_recipe(Subject(recipe, site, settings, is_planned=are_planned))
        checker.report(RULES["duplicate-key"], lost_values(recipe.duplicates), recipe.path)
        found[recipe.selector] = checker.findings()
    return found


class Checker:
    def __init__(self, settings: CheckSettings, fitter: Fitter) -> None:
        for silence in settings.silence:
            if silence.rule not in SILENCEABLE:
                hint = suggestion(silence.rule, SILENCEABLE)
                raise InputError(f"`checks.silence` has no rule `{silence.rule}`. {hint}")
        self.settings, self._fitter = settings, fitter
        self.tried: set[str] = set()
        self.silenced: dict[Finding, str] = {}
        self._variants: dict[Finding, dict[str, None]] = defaultdict(dict)
        self._comments = cache(_read_comments)

    def findings(self) -> list[Finding]:
        """A finding that several variants share is reported once."""
        return sorted(_naming(found, list(names)) for found, names in self._variants.items())

    def check(
        self, kind: Kind, subject: object, path: Path, variant: str | None = None
    ) -> set[str]:
        """Returns the names of the rules that found something."""
        failed = set()
        for rule, applies, find in _rules_for(kind):
            if applies(subject):
                self.tried.add(rule.name)
                if self.report(rule, find(subject), path, variant):
                    failed.add(rule.name)
        return failed

    def check_recipe(self, subject: Subject) -> None:
        path, variant = subject.recipe.path, subject.recipe.variant
        subject.fits = self._fitter.fit(subject.recipe, subject.shapes.values())
        failed = self.check("recipe", subject, path, variant)
        self.tried.add(table.UNPLANNABLE.name)
        if (error := subject.error) and not (
            failed & _SAID_BY_PLANNER_TOO and _ABOUT_SIZES.search(error.cause)
        ):
            self.report(table.UNPLANNABLE, [problem_of(error)], path, variant)

    def check_file(self, file: File) -> None:
        self.tried |= {table.UNREADABLE.name, table.INVALID.name, table.BAD_SILENCE.name}
        self.check("file", file, file.path)
        comments = find_comments(str(file.path), file.text)
        self.report(table.BAD_SILENCE, faulty_comments(comments, SILENCEABLE), file.path)

    def report(
        self, rule: Rule, problems: Iterable[Problem], path: Path, variant: str | None = None
    ) -> bool:
        is_reported = False
        for place, message, is_certain in problems:
            weight = rule.weight if is_certain else "warning"
            finding = Finding(
                path=place.path if place else str(path),
                line=place.line if place else 1,
                rule=rule.name,
                severity="warning" if weight == "warning" else "error",
                message=message.removeprefix(f"variant {variant}: "),
                blocks=weight == "blocks",
            )
            comments = self._comments(finding.path) if rule.finds else []
            if reason := reason_for_silence(finding, comments, self.settings.silence):
                self.silenced[finding] = reason
            else:
                self._variants[finding].update({variant: None} if variant else {})
                is_reported = True
        return is_reported


@cache
def _rules_for(kind: Kind) -> list[tuple[Rule, table.Applies, table.Finder]]:
    return [
        (rule, scope.applies, find)
        for rule in RULES.values()
        for scope, find in rule.finds.items()
        if scope.kind == kind
    ]


def _read_comments(path: str) -> list[SilenceComment]:
    with suppress(InputError):
        return find_comments(path, read_text(Path(path)))
    return []


def _naming(finding: Finding, variants: list[str]) -> Finding:
    if not variants:
        return finding
    more = f" and {len(variants) - 1} more" if len(variants) > 1 else ""
    return replace(finding, message=f"variant {variants[0]}{more}: {finding.message}")
