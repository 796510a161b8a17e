"""Reads the entries of a master config, each with the recipes behind its items."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from servemake.checks.reading import each_mistake
from servemake.checks.settings import CheckSettings
from servemake.checks.subjects import File, MasterEntry, MasterItem, Subject
from servemake.errors import InputError, Skipped
from servemake.recipes.catalogs import amd
from servemake.recipes.catalogs.filters import MasterFilters
from servemake.recipes.catalogs.master import MasterReader, is_supported, needs_own_script, runs_of
from servemake.recipes.catalogs.master_spec import Entry, Run
from servemake.recipes.loading import load_document
from servemake.recipes.recipe import Recipe, Spec
from servemake.recipes.schema.site import Site
from servemake.recipes.yaml.blocks import Block, Place, error_at, find_value
from servemake.recipes.yaml.structs import convert_struct

Linked = Callable[[Path, str | None], list[Subject]]


def read_entries(
    file: File, selector: str | None, site: Site, settings: CheckSettings, linked: Linked
) -> Iterator[MasterEntry | InputError]:
    """`linked` gives the variants of a recipe file, and raises if the selector names none."""
    reader, data = MasterReader(file.document, site, MasterFilters()), file.document.data
    for key, written in data.items():
        if not reader.is_selected(str(key), written, selector):
            continue
        if not isinstance(written, Block):
            yield error_at(f"`{key}` must be a mapping.", data.places[key])
            continue
        entry = MasterEntry(str(key), written, file, settings)
        try:
            for run in _runs(entry):
                try:
                    entry.items.append(_item(run, reader, settings, linked))
                except InputError as error:
                    yield error if error.path else error_at(error.cause, run.place)
        except InputError as error:
            for mistake in each_mistake(error):
                yield mistake if mistake.path else error_at(mistake.cause, data.places[key])
        yield entry


def _runs(entry: MasterEntry) -> list[Run]:
    if needs_own_script(entry.written):
        return []
    spec = convert_struct(entry.written, Entry, None)
    return list(runs_of(entry.key, spec, entry.written)) if is_supported(spec) else []


def _item(run: Run, reader: MasterReader, settings: CheckSettings, linked: Linked) -> MasterItem:
    item = MasterItem(run, run.concurrencies)
    if link := run.link:
        name, _, selector = link.partition(":")
        try:
            if run.item.srt_recipe:
                item.subjects = _built(run, reader, settings)
            else:
                item.subjects = linked(reader.find_recipe(name), selector or None)
        except Skipped:
            pass
        except InputError as error:
            item.missing = error
            with suppress(OSError):
                item.is_folder_there = any(p.parent.is_dir() for p in reader.recipe_paths(name))
        return item
    if run.entry.framework not in amd.FRAMEWORKS:
        item.missing = InputError(
            "the item has no `srt-recipe` or CONFIG_FILE, so servemake cannot run it."
        )
        return item
    try:
        reader.find_models(amd.models_file(run))
    except InputError as error:
        item.missing = None if isinstance(error, Skipped) else error
    else:
        item.subjects = _built(run, reader, settings)
    return item


def _built(run: Run, reader: MasterReader, settings: CheckSettings) -> list[Subject]:
    recipes = reader.load_run(run, f"{run.key}_{run.lengths}_{run.index + 1}")
    return [Subject(recipe, reader.site, settings) for recipe in recipes]


def changed_keys(master: File, base: File, site: Site) -> dict[str, Place]:
    """Returns the new keys, and those whose entry or recipes have changed in effect."""
    data, old = master.document.data, base.document.data or {}
    now, before = _recipes_by_variant(master, site), _recipes_by_variant(base, site)
    differing = [name for name in now.keys() & before.keys() if now[name] != before[name]]
    return {
        str(key): data.places[key]
        for key, entry in data.items()
        if entry != find_value(old, key) or any(name.startswith(f"{key}_") for name in differing)
    }


def _recipes_by_variant(master: File, site: Site) -> dict[str, Spec]:
    results = load_document(master.document, None, site)
    return {str(result.variant): result.spec for result in results if isinstance(result, Recipe)}
