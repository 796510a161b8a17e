"""Every recipe that was ever launched in the study, as it stands today."""

from collections import Counter
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from servemake.formats.deployment import Deployment
from servemake.formats.keys import point_key
from servemake.formats.points import Point
from servemake.formats.results import RecipeRecord
from servemake.recipes.loading import split_selector
from servemake.store.inventory import Entry, Inventory, StoredPoint, Version
from servemake.study.attempts import Attempt
from servemake.study.catalog import EVERYTHING, Variant, suffixed
from servemake.study.staleness import Staleness, searched_loads
from servemake.study.study import Study


def launched_variants(study: Study) -> dict[str, Variant]:
    """Today's version of each recipe that was launched here and can still be read."""

    @cache
    def variants_in(path: str, selector: str | None) -> dict[str, Variant]:
        found = study.catalog.of_file(Path(path).expanduser(), selector, EVERYTHING)
        return {variant.selector: variant for variant in found if isinstance(variant, Variant)}

    variants = {}
    for selector, records in sorted(study.records.items()):
        path, name = split_selector(selector)
        if variant := variants_in(path, None).get(selector) or variants_in(path, name).get(
            selector
        ):
            variants[selector] = _as_launched(study, variant, records)
    return variants


def take_inventory(study: Study) -> Inventory:
    present = {selector: _present(study, v) for selector, v in launched_variants(study).items()}
    lost = filter(study.measured_versions, study.records.keys() - present.keys())
    gone = {selector: _gone(study, selector) for selector in lost}
    # A recipe that was renamed or moved is shown once, under its new name.
    shown = {point.key for entry in present.values() for point in entry.shown.points}
    gone = {s: e for s, e in gone.items() if any(p.key not in shown for p in e.shown.points)}
    entries = {s: e for s, e in sorted((present | gone).items()) if e.shown.points or e.failure}
    uses = Counter(entry.name for entry in entries.values())
    layout = study.layout
    return Inventory(
        entries=[
            replace(entry, name=suffixed(entry.name, selector)) if uses[entry.name] > 1 else entry
            for selector, entry in entries.items()
        ],
        imports=[str(p.relative_to(layout.root)) for p in sorted(layout.imports.glob("*.json"))],
        rehearsal=study.settings.rehearse,
    )


def _as_launched(study: Study, variant: Variant, records: list[RecipeRecord]) -> Variant:
    """Without the site file, what the site adds to a deployment cannot be compared."""
    if study.site_file is None:
        for record in reversed(records):
            if record.key_without_site == variant.deployment.key:
                return replace(variant, deployment=record.deployment)
    return variant


def _present(study: Study, variant: Variant) -> Entry:
    staleness = study.staleness(variant)
    versions = study.measured_versions(variant.selector)
    outdated = bool(versions and not staleness.shown)
    if outdated:
        shown = _recorded(study, versions[-1])
    else:
        shown = _version(study, variant.deployment, variant.points, staleness.shown)
    reasons = staleness.reasons
    if outdated and not reasons:
        reasons = ["the recipe has changed"]
    return Entry(
        name=variant.name,
        selector=_public(variant.selector),
        state=_state(staleness, outdated),
        reasons=reasons,
        outdated=outdated,
        shown=shown,
        history=_history(study, versions, shown),
        failure=staleness.failure,
    )


def _gone(study: Study, selector: str) -> Entry:
    versions = study.measured_versions(selector)
    shown = _recorded(study, versions[-1])
    return Entry(
        name=versions[-1].name,
        selector=_public(selector),
        state="stale",
        reasons=["the recipe is gone, or can no longer be read"],
        outdated=True,
        shown=shown,
        history=_history(study, versions, shown),
    )


def _state(
    staleness: Staleness, outdated: bool
) -> Literal["fresh", "stale", "incomplete", "failed"]:
    if staleness.failure:
        return "failed"
    return "stale" if outdated else "fresh" if staleness.is_fresh else "incomplete"


def _history(study: Study, versions: list[RecipeRecord], shown: Version) -> list[Version]:
    others = {record.deployment.key: record for record in versions}
    shown_key = shown.deployment.key
    return [_recorded(study, record) for key, record in others.items() if key != shown_key]


def _recorded(study: Study, record: RecipeRecord) -> Version:
    key = record.deployment.key
    jobs = study.ledger.histories[key].jobs
    attempts = {
        point: [a for a in study.ledger.attempts(key, point_key(key, point)) if a.job]
        for point in (*searched_loads(record.points, jobs), *record.points)
    }
    return _version(study, record.deployment, record.points, attempts)


def _version(
    study: Study,
    deployment: Deployment,
    asked: tuple[Point, ...],
    attempts: Mapping[Point, list[Attempt]],
) -> Version:
    key = deployment.key
    return Version(
        deployment=deployment,
        asked=asked,
        points=[
            StoredPoint(key=point_key(key, point), file=tried[-1].file, attempts=len(tried))
            for point, tried in attempts.items()
            if tried
        ],
        jobs=study.ledger.histories[key].jobs,
    )


def _public(selector: str) -> str:
    """A path outside the study may name an account."""
    path, variant = split_selector(selector)
    if not path.startswith(("/", "~")):
        return selector
    return Path(path).name + (f":{variant}" if variant else "")
