"""Takes the inventory: every recipe that was ever launched in the study, as it stands today."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from servemake.formats.results import RecipeRecord
from servemake.recipes.loading import split_selector
from servemake.recipes.schema.tune import TuneGoal
from servemake.store import recipe_paths
from servemake.store.inventory import Entry, Inventory, Version
from servemake.store.tunings import latest_tunings
from servemake.study.catalog import EVERYTHING, Catalog, Variant, suffixed
from servemake.study.past_attempts import past_attempts
from servemake.study.saving import SAVED, saved_variant
from servemake.study.snapshot import Snapshot
from servemake.study.staleness import RecipeState, assess
from servemake.study.study import Study
from servemake.study.versions import past_versions, version_of


def launched_variants(catalog: Catalog, snapshot: Snapshot) -> dict[str, Variant]:
    """Returns today's version of each recipe that was launched and can still be read.

    A recipe that was last run with image= or tune= is still shown that way.
    """

    @cache
    def variants_in(path: str, selector: str | None, image: str | None) -> dict[str, Variant]:
        found = catalog.on_image(image).of_file(Path(path).expanduser(), selector, EVERYTHING)
        return {variant.selector: variant for variant in found if isinstance(variant, Variant)}

    variants: dict[str, Variant] = {}
    for selector, records in sorted(snapshot.records.items()):
        if selector.startswith(SAVED):
            variants[selector] = saved_variant(records)
            continue
        path, name = split_selector(selector)
        last = (snapshot.records_on(selector, catalog.cluster) or records)[-1]
        image = last.image_given and recipe_paths.reveal(snapshot.layout, last.image_given)
        variant = variants_in(path, None, image).get(selector)
        variant = variant or variants_in(path, name, image).get(selector)
        if variant and last.is_candidate:
            variant = replace(variant, tuning=variant.tuning or TuneGoal())
        variants |= {selector: variant} if variant else {}
    return variants


def metrics_names(snapshot: Snapshot, variants: Iterable[Variant] = ()) -> dict[str, str]:
    """Names the file in results/metrics/ of each launched or given recipe, by selector."""
    names = {selector: records[-1].name for selector, records in snapshot.records.items()}
    names |= {variant.selector: variant.name for variant in variants}
    names = {s: re.sub(r"[^A-Za-z0-9.+_-]+|^\.", "-", name)[:150] for s, name in names.items()}
    uses = Counter(name.lower() for name in names.values())
    return {s: suffixed(name, s) if uses[name.lower()] > 1 else name for s, name in names.items()}


def stored_files(snapshot: Snapshot, selector: str, key: str | None = None) -> list[str]:
    """Lists every attempt on the deployments that a recipe has described."""
    keys = {key, *(record.deployment.key for record in snapshot.records.get(selector, ()))}
    return [file for one in sorted(filter(None, keys)) for file in snapshot.histories[one].files]


def take_inventory(study: Study, snapshot: Snapshot | None = None) -> Inventory:
    snapshot = snapshot or study.snapshot()
    variants = launched_variants(study.catalog, snapshot)
    present, gone = [], []
    for selector, records in sorted(snapshot.records.items()):
        if variant := variants.get(selector):
            present += [(selector, entry) for entry in _on_each_cluster(study, snapshot, variant)]
            continue
        for cluster in sorted({record.deployment.cluster for record in records}):
            gone += [(selector, entry) for entry in _gone(snapshot, selector, cluster)]
    # A recipe that was renamed or moved is shown once, under its new name.
    shown = {point.key for _, entry in present for point in entry.shown.points}
    gone = [(s, e) for s, e in gone if any(point.key not in shown for point in e.shown.points)]
    listed = [(s, e) for s, e in (*present, *gone) if e.shown.points or e.failure]
    entries = _with_distinct_names(sorted(listed, key=lambda pair: pair[0]))
    layout, names = study.layout, metrics_names(snapshot, variants.values())
    attempts, deployments = past_attempts(snapshot, entries)
    keys = {selector: variant.deployment.key for selector, variant in variants.items()}
    return Inventory(
        entries=entries,
        imports=[str(p.relative_to(layout.root)) for p in sorted(layout.imports.glob("*.json"))],
        rehearsal=study.settings.rehearse,
        attempts=attempts,
        tunings=latest_tunings(layout),
        deployments=deployments,
        metrics={name: stored_files(snapshot, s, keys.get(s)) for s, name in names.items()},
    )


def as_on_cluster(study: Study, variant: Variant, records: list[RecipeRecord]) -> Variant | None:
    """Returns the recipe with what another site added to it, unless it has been edited since."""
    bare = variant.deployment.key
    if study.site_file:
        bare = study.catalog.key_without_site(variant, EVERYTHING) or ""
    for record in reversed(records):
        if bare == (record.key_without_site or record.deployment.key):
            # That site's files, such as its copy of a dataset, cannot be seen from here.
            is_other = record.deployment.cluster != variant.deployment.cluster
            points = record.points if is_other and study.site_file else variant.points
            return replace(variant, deployment=record.deployment, points=points)
    return None


def _on_each_cluster(study: Study, snapshot: Snapshot, variant: Variant) -> Iterator[Entry]:
    selector, here = variant.selector, variant.deployment.cluster
    if variant.deployment.is_endpoint:  # it is the same from every site
        yield _entry(assess(variant, snapshot), snapshot, snapshot.records[selector])
        return
    for cluster in sorted({here, *(r.deployment.cluster for r in snapshot.records[selector])}):
        records = snapshot.records_on(selector, cluster)
        if cluster == here and (study.site_file or not records):
            yield _entry(assess(variant, snapshot), snapshot, records)
        elif there := as_on_cluster(study, variant, records):
            is_here = there.deployment.key == variant.deployment.key
            yield _entry(assess(there, snapshot, is_here=is_here), snapshot, records)
        elif cluster == here:
            yield _entry(assess(variant, snapshot), snapshot, records)
        else:
            yield from _gone(snapshot, selector, cluster, variant.name, "the recipe has changed")


def _entry(state: RecipeState, snapshot: Snapshot, records: list[RecipeRecord]) -> Entry:
    variant = state.variant
    shown = version_of(snapshot, variant.deployment, variant.points, state.curve, records)
    is_first_run = len(records) == len(snapshot.histories[state.key].jobs) == 1 and shown.points
    is_only_version = is_first_run and records[0].deployment.key == state.key
    past = [] if is_only_version else past_versions(snapshot, variant.selector, records)
    outdated = bool(past and not shown.points)
    if outdated:
        shown = replace(past.pop(), crashes=shown.crashes)
    return Entry(
        name=variant.name,
        selector=_public(variant.selector),
        cluster=variant.deployment.cluster,
        state=_state(state, outdated),
        reasons=state.reasons or ["the recipe has changed"] * (outdated and not state.failure),
        outdated=outdated,
        shown=shown,
        history=_others(past, shown),
        failure=state.failure,
    )


def _gone(
    snapshot: Snapshot,
    selector: str,
    cluster: str,
    name: str | None = None,
    reason: str = "the recipe is gone, or can no longer be read",
) -> Iterator[Entry]:
    records = snapshot.records_on(selector, cluster)
    if past := past_versions(snapshot, selector, records):
        yield Entry(
            name=name or records[-1].name,
            selector=_public(selector),
            cluster=cluster,
            state="stale",
            reasons=[reason],
            outdated=True,
            shown=past[-1],
            history=_others(past, past[-1]),
        )


def _state(state: RecipeState, outdated: bool) -> Literal["fresh", "stale", "incomplete", "failed"]:
    if state.failure:
        return "failed"
    return "stale" if outdated else "fresh" if state.is_fresh else "incomplete"


def _others(versions: list[Version], shown: Version) -> list[Version]:
    """Leaves out the version that is shown, and any that only repeats the one before it."""
    others, seen = [], [{point.file for point in shown.points}]
    for version in reversed(versions):
        files = {point.file for point in version.points}
        is_same_run = version.deployment.key == shown.deployment.key and files & seen[0]
        if not is_same_run and files not in seen:
            others.append(version)
        seen.append(files)
    return others[::-1]


def _with_distinct_names(entries: list[tuple[str, Entry]]) -> list[Entry]:
    """Recipes that differ only in their workload are one deployment, and keep their one name."""
    deployments = defaultdict(set)
    for _, entry in entries:
        partitions = tuple(job.partition for job in entry.shown.jobs[-1:])
        deployments[entry.name, entry.cluster].add((entry.shown.deployment.key, partitions))
    clashing = {name for (name, _), found in deployments.items() if len(found) > 1}
    return [replace(e, name=suffixed(e.name, s)) if e.name in clashing else e for s, e in entries]


def _public(selector: str) -> str:
    """A path outside the study may name an account."""
    path, variant = split_selector(selector)
    if not path.startswith(("/", "~")):
        return selector
    return Path(path).name + (f":{variant}" if variant else "")
