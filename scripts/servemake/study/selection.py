"""The recipes that recipes=, only= and rerun= choose."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from servemake.errors import InputError, nearest
from servemake.recipes.sources import Skipped
from servemake.study.catalog import Unplannable, Variant
from servemake.study.current import Study


@dataclass(frozen=True)
class Selection:
    variants: list[Variant]
    rerun: set[str]  # selectors
    errors: list[InputError]  # of recipes that are chosen, or may be
    skipped: list[InputError]  # of files that `only` may not have meant


def select(study: Study) -> Selection:
    settings = study.settings
    specs = [
        s for spec in settings.recipes for s in ([spec] if Path(spec).exists() else _split([spec]))
    ]
    found = [item for spec in specs for item in study.catalog.variants(spec, settings.filters)]
    variants = list({v.selector: v for v in found if isinstance(v, Variant)}.values())
    skipped: list[InputError] = [item for item in found if isinstance(item, Skipped)]
    errors = [item for item in found if isinstance(item, InputError) and item not in skipped]
    if not variants and not errors:
        errors = skipped or [InputError(f"The filters leave no recipe of {', '.join(specs)}.")]
    if only := _split(settings.only):
        meant: list[InputError] = [
            e for e in errors if isinstance(e, Unplannable) and _matches([e.name], only)
        ]
        if meant or _unmatched(variants, only):
            errors = meant or errors
        else:
            errors, skipped = [], skipped + [e for e in errors if not isinstance(e, Unplannable)]
        variants = [] if errors else _matching(variants, only, "only")
    rerun = [] if errors else _matching(variants, _split(settings.rerun), "rerun")
    return Selection(variants, {variant.selector for variant in rerun}, errors, skipped)


def _split(values: Iterable[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


def _words(variant: Variant) -> list[str]:
    return [variant.name, variant.deployment.topology, variant.suffixed_name]


def _matches(words: Sequence[str], globs: Sequence[str]) -> bool:
    return any(w == glob or fnmatchcase(w.lower(), glob.lower()) for w in words for glob in globs)


def _unmatched(variants: list[Variant], globs: list[str]) -> list[str]:
    return [glob for glob in globs if not any(_matches(_words(v), [glob]) for v in variants)]


def _matching(variants: list[Variant], globs: list[str], setting: str) -> list[Variant]:
    for glob in _unmatched(variants, globs):
        known = {word for variant in variants for word in _words(variant)[:2]}
        names = ", ".join(nearest(glob, sorted(known), count=5, cutoff=0))
        raise InputError(f"{setting}={glob} matches no recipe. The nearest names are: {names}.")
    return [variant for variant in variants if _matches(_words(variant), globs)]
