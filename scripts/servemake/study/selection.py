"""Selects the recipes that recipes=, only= and rerun= name."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import to_builtins
from msgspec.structs import replace

from servemake.errors import InputError, Skipped, nearest
from servemake.recipes.schema.tune import TuneGoal
from servemake.study.catalog import Catalog, Unplannable, Variant
from servemake.study.settings import Settings, comma_separated


@dataclass(frozen=True)
class Selection:
    variants: list[Variant]
    rerun: set[str]  # selectors
    errors: list[InputError]  # of recipes that are chosen, or may be
    skipped: list[InputError]  # of files that `only` may not have meant


def select(settings: Settings, catalog: Catalog) -> Selection:
    """A recipe that cannot be read or planned does not keep the others from being chosen."""
    specs = []
    for spec in settings.recipes:
        specs += [spec] if Path(spec).exists() else comma_separated([spec])
    found = [item for spec in specs for item in catalog.variants(spec, settings.filters)]
    variants = list({v.selector: v for v in found if isinstance(v, Variant)}.values())
    faults = [item for item in found if isinstance(item, InputError)]
    skipped: list[InputError] = [fault for fault in faults if isinstance(fault, Skipped)]
    errors = [fault for fault in faults if not isinstance(fault, Skipped)]
    if not variants:
        nothing = InputError(f"The filters leave no recipe of {', '.join(specs)}.")
        return Selection([], set(), errors or skipped or [nothing], skipped if errors else [])
    if only := comma_separated(settings.only):
        if unmatched := _unmatched("only", only, variants, errors):
            return Selection([], set(), [*errors, *unmatched], skipped)
        variants = [variant for variant in variants if _matches(variant, only)]
        skipped += [error for error in errors if not _matches(error, only)]
        errors = [error for error in errors if _matches(error, only)]
    if settings.tune:
        given = {} if settings.tune is True else to_builtins(settings.tune)
        variants = [
            replace(v, tuning=replace(v.tuning or TuneGoal(), **given)) if v.is_tunable else v
            for v in variants
        ]
    rerun = comma_separated(settings.rerun)
    if unmatched := _unmatched("rerun", rerun, variants, errors):
        return Selection([], set(), [*errors, *unmatched], skipped)
    return Selection(
        variants, {v.selector for v in variants if _matches(v, rerun)}, errors, skipped
    )


def matches_glob(name: str, glob: str) -> bool:
    """Letter case does not matter, and a name with brackets in it matches itself."""
    return bool(name) and (name == glob or fnmatchcase(name.lower(), glob.lower()))


def _words(item: Variant | InputError) -> list[str]:
    if isinstance(item, Variant):
        return [item.name, item.deployment.topology, item.suffixed_name]
    return [item.name] if isinstance(item, Unplannable) else []


def _matches(item: Variant | InputError, globs: Sequence[str]) -> bool:
    return any(matches_glob(word, glob) for glob in globs for word in _words(item))


def _unmatched(
    setting: str, globs: list[str], variants: list[Variant], errors: list[InputError]
) -> list[InputError]:
    items: list[Variant | InputError] = [*variants, *errors]
    known = sorted({word for item in items for word in _words(item)[:2]})
    return [
        InputError(
            f"{setting}={glob} matches no recipe. The nearest names are: "
            f"{', '.join(nearest(glob, known, count=5, cutoff=0))}."
        )
        for glob in globs
        if not any(_matches(item, [glob]) for item in items)
    ]
