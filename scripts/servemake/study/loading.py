"""Loads the recipes of a file as the workflow takes them, without impossible combinations."""

from collections.abc import Iterator
from itertools import groupby

from servemake.checks.settings import CheckSettings
from servemake.errors import InputError
from servemake.recipes.catalogs.filters import MasterFilters
from servemake.recipes.loading import load_recipes
from servemake.recipes.recipe import Recipe
from servemake.recipes.schema.site import Site


def possible_recipes(
    spec: str, site: Site, filters: MasterFilters, checks: CheckSettings, *, in_folder: bool = False
) -> Iterator[Recipe | InputError]:
    loaded = load_recipes(spec, site, filters, in_folder=in_folder)
    for _, group in groupby(loaded, lambda item: str(item.path)):
        items = list(group)
        recipes = [item for item in items if isinstance(item, Recipe) and item.is_combination]
        if recipes:
            from servemake.checks.combinations import impossible_combinations

            dropped, counted = impossible_combinations(recipes, site, checks)
            items = [i for i in items if not isinstance(i, Recipe) or i.selector not in dropped]
            items += [counted] if counted else []
        yield from items
