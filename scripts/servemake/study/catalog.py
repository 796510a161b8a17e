"""The catalog reads recipe files, and keeps enough of each plan to tell what is stale."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from servemake.client.accuracy.evals import with_data
from servemake.cluster import rehearsal
from servemake.cluster.conditions.references import References, references_of
from servemake.errors import InputError, Skipped
from servemake.formats.deployment import Deployment
from servemake.formats.keys import content_key
from servemake.formats.points import Eval, Load, Point, Search
from servemake.planning.plan import Plan
from servemake.recipes.catalogs.filters import MasterFilters
from servemake.recipes.loading import (
    find_recipe_files,
    is_folder_spec,
    load_recipes,
    split_selector,
)
from servemake.recipes.paths import file_digest
from servemake.recipes.recipe import Recipe
from servemake.recipes.schema.site import Site
from servemake.recipes.schema.tune import TuneGoal
from servemake.recipes.site_folders import find_setup_script
from servemake.store.cache import Cache
from servemake.study.additions import Additions
from servemake.study.loading import possible_recipes

if TYPE_CHECKING:
    from servemake.checks.fitting import Fitter

EVERYTHING = MasterFilters()
NO_ADDITIONS = Additions()


class Variant(Struct, frozen=True, kw_only=True):
    """Keeps those parts of one recipe's plan that decide what is stale."""

    selector: str
    name: str
    deployment: Deployment
    points: tuple[Point, ...]
    references: References
    partition: str
    tuning: TuneGoal | None = None  # set if it is a candidate, which is measured only if it may win
    image_given: str | None = None  # by image=, in place of the recipe's own
    time_limit_minutes: int
    is_from_master: bool = False

    @property
    def closed_loops(self) -> list[Load | Search]:
        """The points whose concurrency the tuner can choose."""
        loads = [p for p in self.points if isinstance(p, Load) and not (p.rate or p.trace_speed)]
        return [
            *loads,
            *(p for p in self.points if isinstance(p, Search) and p.axis == "concurrency"),
        ]

    @property
    def is_tunable(self) -> bool:
        return bool(self.closed_loops) and not self.deployment.is_endpoint

    @property
    def suffixed_name(self) -> str:
        return suffixed(self.name, self.selector)


class Unplannable(InputError):
    """The recipe can be read but not planned. Its name lets `only` tell whether it matters."""

    def __init__(self, error: InputError, name: str) -> None:
        super().__init__(error.cause, error.path, error.line)
        self.name = name


class _File(Struct):
    """The cache holds this for each recipe file, for as long as the digests are unchanged."""

    digests: dict[str, str | None]
    variants: list[Variant]
    seen_in_folder: bool  # else it may be a master config, which counts only when it is named
    skipped: list[tuple[str, str | None, int | None]] = []
    # The model's config decides which combinations are made and dropped, once it is found.
    model_configs: set[tuple[str, str | None, str | None]] = set()  # path, revision and digest


def suffixed(name: str, selector: str) -> str:
    return f"{name}-{content_key(selector)[:4]}"


class Catalog:
    def __init__(
        self, work: Path, site: Site, *, rehearse: bool, additions: Additions = NO_ADDITIONS
    ) -> None:
        self._site, self._rehearse, self.additions = site, rehearse, additions
        name = "image_plans" if additions.image else "plans"
        self._cache = Cache(work, name, _File, (site, rehearse, additions))
        self._with_data = cache(with_data)
        self._recipes: dict[tuple[str, MasterFilters], Recipe] = {}
        self._plans: dict[tuple[str, MasterFilters], Plan] = {}
        self._digest = cache(file_digest)
        self._work, self._on_images = work, {additions.image: self}
        self._bare: Catalog | None = None

    def variants(self, spec: str, filters: MasterFilters) -> Iterator[Variant | InputError]:
        selector, in_folder = split_selector(spec)[1], is_folder_spec(spec)
        for path in find_recipe_files(spec):
            yield from self.of_file(path, selector, filters, in_folder=in_folder)

    def of_file(
        self, path: Path, selector: str | None, filters: MasterFilters, *, in_folder: bool = False
    ) -> Iterator[Variant | InputError]:
        path = _canonical(path)
        key = f"{path}:{selector}:{filters}"
        known = self._cache.get(key)
        if in_folder and known and not known.seen_in_folder:
            known = None
        if known and self._is_unchanged(known):
            yield from map(self._pinned, known.variants)
            yield from (Skipped(*told) for told in known.skipped)
            return
        file, may_cache = _File({str(path): self._digest(path)}, [], in_folder), True
        spec, checks = _spec(path, selector), self.additions.checks
        for recipe in possible_recipes(spec, self._site, filters, checks, in_folder=in_folder):
            variant = self._variant(recipe, filters) if isinstance(recipe, Recipe) else recipe
            if isinstance(recipe, Recipe) and isinstance(variant, Variant):
                file.variants.append(variant)
                file.digests |= {str(name): self._digest(name) for name in recipe.source_files}
                if recipe.is_combination:
                    model = recipe.spec.model.path, recipe.spec.identity.model.revision
                    file.model_configs.add((*model, self._config_digest(*model)))
                variant = self._pinned(variant)
                # Which file holds the prompts depends on what exists, and on shell variables.
                may_cache &= not recipe.dataset
            elif isinstance(variant, Skipped):
                file.skipped.append((variant.cause, variant.path, variant.line))
            else:
                may_cache = False
            yield variant
        if may_cache and file.variants:
            self._cache.put(key, file)

    def recipe(self, variant: Variant, filters: MasterFilters) -> Recipe:
        if (variant.selector, filters) not in self._recipes:
            path = Path(split_selector(variant.selector)[0]).expanduser()
            for selector in (None, split_selector(variant.selector)[1]):
                for recipe in load_recipes(_spec(path, selector), self._site, filters):
                    if isinstance(recipe, Recipe):
                        self._recipes[_selector(recipe), filters] = recipe
                if (variant.selector, filters) in self._recipes:
                    break
        if (variant.selector, filters) not in self._recipes:
            raise InputError("was edited during this call, and cannot be read.", variant.selector)
        return self._recipes[variant.selector, filters]

    def plan(self, recipe: Recipe, filters: MasterFilters) -> Plan:
        planned = self._plans.get((_selector(recipe), filters)) or self._adapted(recipe)
        pinned = self._pinned(_summary(recipe, planned))
        return replace(planned, deployment=pinned.deployment)

    @property
    def cluster(self) -> str:
        return self._site.cluster

    def on_image(self, image: str | None) -> "Catalog":
        """Returns the catalog of the same recipes, run on this image or else on their own."""
        if image not in self._on_images:
            additions = replace(self.additions, image=image)
            other = Catalog(self._work, self._site, rehearse=self._rehearse, additions=additions)
            other._on_images = self._on_images
            self._on_images[image] = other
        return self._on_images[image]

    def key_without_site(self, variant: Variant, filters: MasterFilters) -> str | None:
        """Returns the key that the recipe has on no site, by which all clusters know it."""
        self._bare = self._bare or Catalog(Path(os.devnull), Site(), rehearse=self._rehearse)
        with suppress(InputError):
            bare = self._bare.on_image(variant.image_given)
            return bare.plan(bare.recipe(variant, filters), filters).deployment.key
        return None

    def save(self) -> None:
        for catalog in self._on_images.values():
            catalog._cache.save()

    def _is_unchanged(self, file: _File) -> bool:
        return all(self._digest(Path(name)) == old for name, old in file.digests.items()) and all(
            self._config_digest(path, revision) == old for path, revision, old in file.model_configs
        )

    def _config_digest(self, model: str, revision: str | None) -> str | None:
        folder = self.fitter.find(model, revision)
        return self._digest(folder / "config.json") if folder else None

    @cached_property
    def fitter(self) -> "Fitter":
        from servemake.checks.fitting import Fitter  # only sweeps and tunings need it

        return Fitter(self._site)

    def _variant(self, recipe: Recipe, filters: MasterFilters) -> Variant | InputError:
        self._recipes[_selector(recipe), filters] = recipe
        additions = self.additions
        if recipe.spec.endpoint and (self._rehearse or additions.image or additions.profiling):
            cause = "is an endpoint, which has no launch to rehearse, profile or give an image."
            return Skipped(f"{recipe.name} {cause}", recipe.path)
        try:
            self._plans[_selector(recipe), filters] = planned = self._adapted(recipe)
        except InputError as error:
            return Unplannable(error, recipe.name)
        return _summary(recipe, planned)

    def _adapted(self, recipe: Recipe) -> Plan:
        planned = self.additions.plan(recipe, self._site)
        if self._rehearse or planned.deployment.simulated:
            planned = rehearsal.simulate(planned, self._site)
        return rehearsal.shorten(planned) if self._rehearse else planned

    def _pinned(self, variant: Variant) -> Variant:
        """Adds the digests of the setup script and of GSM8K's data, which a recipe only names."""
        deployment = variant.deployment
        name = variant.references.setup_script
        if script := name and find_setup_script(self._site, name):
            content = {"setup script content": str(self._digest(script))[:12]}
            deployment = replace(deployment, settings=deployment.settings | content)
        data = self.additions.gsm8k_data
        points = (self._with_data(p, data) if isinstance(p, Eval) else p for p in variant.points)
        image = self.additions.image
        return replace(variant, deployment=deployment, points=tuple(points), image_given=image)


def _summary(recipe: Recipe, planned: Plan) -> Variant:
    return Variant(
        selector=_selector(recipe),
        name=recipe.name,
        deployment=planned.deployment,
        points=planned.points,
        references=references_of(planned),
        partition=planned.allocation.partition or "",
        tuning=(tune := recipe.spec.tune)
        and TuneGoal(**{n: getattr(tune, n) for n in TuneGoal.__struct_fields__}),
        time_limit_minutes=planned.allocation.time_limit_minutes,
        is_from_master=recipe.is_from_master,
    )


def _spec(path: Path, selector: str | None) -> str:
    return f"{path}:{selector}" if selector else str(path)


def _selector(recipe: Recipe) -> str:
    """The selector is stored with results, which may be moved and published."""
    selector, home = recipe.selector, os.path.expanduser("~/")  # noqa: PTH111
    return f"~/{selector.removeprefix(home)}" if selector.startswith(home) else selector


def _canonical(path: Path) -> Path:
    """A file inside the study is known by its relative path, and any other by its absolute one."""
    return Path(os.path.abspath(path).removeprefix(f"{Path.cwd()}/"))  # noqa: PTH100
