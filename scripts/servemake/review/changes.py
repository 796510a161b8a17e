"""Finds how a change of recipes affects each deployment and its stored points."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from servemake.errors import InputError
from servemake.formats.differences import differences
from servemake.formats.labels import label
from servemake.formats.points import Eval, Needle, Point
from servemake.metrics.accuracy import graded
from servemake.metrics.outcomes import read_outcome
from servemake.metrics.tables import Grade
from servemake.recipes.loading import find_recipe_files, split_selector
from servemake.recipes.schema.site import Site
from servemake.review.base import Base
from servemake.study.additions import Additions
from servemake.study.catalog import EVERYTHING, Catalog, Variant
from servemake.study.cost import Cost, cost_of
from servemake.study.snapshot import Snapshot
from servemake.study.staleness import assess
from servemake.study.study import Study


@dataclass(frozen=True)
class DeploymentChange:
    variant: Variant
    is_new: bool
    differences: list[tuple[str, str, str]]  # what, before, now
    stale: list[Point]
    reusable: list[Point]
    cost: Cost | None
    accuracy: str


class Review:
    def __init__(self, study: Study, site: Site, specs: list[str], base: Base) -> None:
        self._study, additions = study, Additions.of(study.settings, profile=False)
        self._catalog = Catalog(study.layout.work, site, rehearse=False, additions=additions)
        self._snapshot = study.snapshot()
        self.changes: list[DeploymentChange] = []
        self.removed: list[str] = []
        self.unchanged = 0
        self._seen: set[object] = set()
        for spec in specs:
            with suppress(InputError):  # the checks have reported it
                self._compare(spec, base)

    def _compare(self, spec: str, base: Base) -> None:
        pattern, selector = split_selector(spec)
        paired = set()
        for path in find_recipe_files(spec):
            paired.add(earlier := base.find(path))
            old, new = self._variants(earlier, selector), self._variants(path, selector)
            for name, variant in new.items():
                self._add(variant, old.get(name))
            self.removed += [variant.name for name, variant in old.items() if name not in new]
        if Path(pattern).is_dir() and (folder := base.find(Path(pattern))):
            for path in sorted(set(find_recipe_files(str(folder))) - paired):
                self.removed += [variant.name for variant in self._variants(path, None).values()]

    def _variants(self, path: Path | None, selector: str | None) -> dict[str | None, Variant]:
        results = self._catalog.of_file(path, selector, EVERYTHING) if path else ()
        return {split_selector(v.selector)[1]: v for v in results if isinstance(v, Variant)}

    def _add(self, variant: Variant, old: Variant | None) -> None:
        # A recipe in a folder may also be reached through a master config.
        if (identity := (variant.deployment.key, variant.points)) in self._seen:
            return
        self._seen.add(identity)
        edits = list(_edits(old, variant)) if old else []
        if old and not edits:
            self.unchanged += 1
            return
        staleness = assess(variant, self._snapshot)
        stale = [*staleness.missing, *staleness.would_fail]
        self.changes.append(
            DeploymentChange(
                variant=variant,
                is_new=old is None,
                differences=edits,
                stale=stale,
                reusable=[point for point, tries in staleness.counted.items() if tries[-1].valid],
                cost=cost_of(variant, stale, self._snapshot) if stale else None,
                accuracy=_accuracy(self._study, self._snapshot, variant),
            )
        )


def _edits(old: Variant, new: Variant) -> Iterator[tuple[str, str, str]]:
    yield from differences(old.deployment.settings, new.deployment.settings, unset="")
    gone = [point for point in old.points if point not in new.points]
    added = [point for point in new.points if point not in old.points]
    if gone and added and list(map(label, gone)) == list(map(label, added)):
        for field in gone[0].__struct_fields__:
            if (was := getattr(gone[0], field)) != (value := getattr(added[0], field)):
                yield f"load {field.replace('_', ' ')}", str(was), str(value)
    elif gone or added:
        yield "points", "; ".join(map(label, gone)), "; ".join(map(label, added))


def _accuracy(study: Study, snapshot: Snapshot, variant: Variant) -> str:
    """Sums up the accuracy checks that any recipe has run on this deployment."""
    records = snapshot.histories[variant.deployment.key].recipes
    points = (p for record in records for p in record.points if isinstance(p, Needle | Eval))
    staleness = assess(replace(variant, points=tuple(dict.fromkeys(points))), snapshot)
    files = [attempts[-1].file for attempts in staleness.counted.values()]
    outcomes = [read_outcome(study.layout.root, study.settings, file) for file in files]
    runs = [grade for outcome in outcomes for grade in outcome.grades]
    cells = [cell for outcome in outcomes for cell in outcome.cells]
    grades = graded(runs, cells, variant.deployment.model, study.settings)
    if not (scored := [grade for grade in grades if grade.value is not None]):
        return "its runs gave no score" if files else "not measured on this deployment"
    passes = {grade.passes for grade in scored}
    verdict = "FAILED" if False in passes else "passed" if True in passes else "no threshold"
    is_whole = all(attempts[-1].valid for attempts in staleness.counted.values())
    notes = ", simulated" * variant.deployment.simulated + ", with invalid runs" * (not is_whole)
    return f"{verdict}{notes}: {', '.join(map(_score, scored))}"


def _score(grade: Grade) -> str:
    needed = "" if grade.threshold is None else f" (needs {grade.threshold:g})"
    return f"{grade.task} {grade.metric} {grade.value:.3f}{needed}"
