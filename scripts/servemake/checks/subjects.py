"""Defines the input of rules: a recipe with as much of its plan as could be made, or a file."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from servemake.checks.settings import CheckSettings
from servemake.errors import InputError
from servemake.formats.deployment import RoleName, RoleShape
from servemake.planning.context import PlanContext
from servemake.planning.engines import ENGINES
from servemake.planning.fit.memory import RoleFit
from servemake.planning.flags import find_key
from servemake.planning.placement.parallelism import role_shapes
from servemake.planning.planner import lay_out, plan_in_context
from servemake.planning.unsupported import check_numbers
from servemake.recipes.catalogs.master_spec import Run
from servemake.recipes.recipe import Recipe
from servemake.recipes.schema.benchmark import LOAD_TYPES
from servemake.recipes.schema.site import Site
from servemake.recipes.yaml.blocks import Block, Key, Place, find_value
from servemake.recipes.yaml.reader import Document

_COMMENT = re.compile(r"""(?:[^#"']++|"[^"]*+"|'[^']*+'|["']|(?<=\S)#)*+#+(.*)""")


class Setting(NamedTuple):
    """A flag or variable as written. If absent, it has no value and the place of its block."""

    key: str
    value: Any
    place: Place | None

    @property
    def number(self) -> int | None:
        text = str(self.value).strip()
        return int(text) if re.fullmatch(r"[0-9]{1,18}", text) and int(text) else None


class Subject:
    """Holds a recipe that is being checked. `context` is None if it cannot be placed on nodes."""

    def __init__(
        self, recipe: Recipe, site: Site, settings: CheckSettings, *, is_planned: bool = False
    ) -> None:
        """`is_planned` says that the caller has planned the recipe, so it need not be tried."""
        self.recipe, self.site, self.settings = recipe, site, settings
        self.spec, self.engine = recipe.spec, recipe.engine.type
        self.shapes: dict[RoleName, RoleShape] = {}
        self.fits: dict[RoleName, RoleFit] = {}  # the checker fills it, as that reads files
        self.context: PlanContext | None = None
        self.error: InputError | None = None
        self.is_planned = False
        self._flag_places = {role: recipe.place("roles", role, "args") for role in recipe.roles}
        if self.engine in ENGINES:
            with suppress(InputError):  # planning says it again
                check_numbers(recipe)
                self.shapes = {shape.name: shape for shape in role_shapes(recipe)}
        try:
            self.context = lay_out(recipe, site)
            if not is_planned:
                plan_in_context(self.context)
            self.is_planned = True
        except InputError as error:
            self.error = error

    def forget_missing_keys(self) -> None:
        """Drops the planner's complaint of a missing key, after wrong keys were left out."""
        if self.error and " needs `" in self.error.cause:
            self.error = None

    @property
    def image(self) -> str:
        return self.site.containers.get(self.spec.model.container, self.spec.model.container)

    @property
    def is_load(self) -> bool:
        return self.spec.benchmark.type in LOAD_TYPES

    @property
    def lengths(self) -> tuple[int, int] | None:
        """The longest input and output, if the recipe decides them."""
        isl, osl = self.spec.benchmark.longest_isl, self.spec.benchmark.osl
        return (isl, osl) if isl and osl and self.is_load and not self.recipe.dataset else None

    @property
    def is_generated(self) -> bool:
        """Whether servemake made up its name, from a master config or MAD's models.yaml."""
        return self.recipe.name == self.recipe.variant and not (
            (place := self.recipe.place("name")) and place.text == self.recipe.name
        )

    @cached_property
    def speculative(self) -> dict[RoleName, str]:
        engine, recipe = ENGINES.get(self.engine), self.recipe
        methods = {
            name: engine and engine.speculative(recipe.flags_of(name)) for name in recipe.roles
        }
        return {name: method for name, method in methods.items() if method}

    @property
    def speculative_place(self) -> Place | None:
        names = ("speculative-algorithm", "speculative-algo", "speculative-config")
        return self.flag(list(self.speculative or self.recipe.roles)[-1], *names).place

    def place(self, *keys: Key) -> Place | None:
        return self.recipe.place(*keys)

    def flag(self, role: RoleName, *names: str) -> Setting:
        """Finds a flag by any of its names. A dot leads into a mapping: kv-cache-config.dtype."""
        args = self.recipe.flags_of(role)
        for name in names:
            outer, *inner = name.split(".")
            key = find_key(args, outer)
            if key and (value := find_value(args, key, *inner)) is not None:
                place = self.place("roles", role, "args", key, *inner)
                return Setting(".".join([key, *inner]), value, place)
        return Setting(names[0], None, self._flag_places[role])

    def variable(self, role: RoleName, name: str) -> Setting:
        if name in self.spec.environment:
            return Setting(name, self.spec.environment[name], self.place("environment", name))
        value = self.recipe.roles[role].env.get(name)
        return Setting(name, value, self.place("roles", role, "env", name))

    @cached_property
    def flags(self) -> list[Setting]:
        """Lists the flags of all roles and of the frontend."""
        owners = [("frontend",), *(("roles", name) for name in self.recipe.roles)]
        return list(self._settings([(*owner, "args") for owner in owners]))

    @cached_property
    def variables(self) -> list[Setting]:
        blocks = [("roles", name, "env") for name in self.recipe.roles]
        return list(self._settings([("environment",), ("frontend", "env"), *blocks]))

    def _settings(self, blocks: list[tuple[str, ...]]) -> Iterator[Setting]:
        for keys in blocks:
            if block := find_value(self.recipe.written, *keys):
                places, around = getattr(block, "places", {}), self.place(*keys)
                yield from (Setting(k, v, places.get(k, around)) for k, v in block.items())


class Paragraph(NamedTuple):
    """Comments on consecutive lines, with their line breaks."""

    start: Place
    text: str

    def place_of(self, offset: int) -> Place:
        return Place(self.start.path, self.start.line + self.text.count("\n", 0, offset))


@dataclass
class File:
    document: Document
    text: str
    exists: Callable[[Path, str], bool]  # a path or glob, from a folder
    subjects: list[Subject] = field(default_factory=list)  # all variants, if it is a recipe

    @property
    def path(self) -> Path:
        return self.document.path

    @cached_property
    def paragraphs(self) -> list[Paragraph]:
        found: list[tuple[int, list[str]]] = []
        for number, line in enumerate(self.text.split("\n") if "#" in self.text else (), 1):
            if "#" not in line or not (match := _COMMENT.match(line)):
                continue
            text = match[1][:1000].strip()
            goes_on = found and found[-1][0] + len(found[-1][1]) == number
            if text and goes_on and line.lstrip().startswith("#") and len(found[-1][1]) < 100:
                found[-1][1].append(text)
            elif text:
                found.append((number, [text]))
        return [Paragraph(Place(str(self.path), at), "\n".join(texts)) for at, texts in found]


class Folder(NamedTuple):
    recipes: list[Recipe]
    checked: set[str]  # the paths that findings are wanted for


@dataclass
class MasterItem:
    """An item of a master config's search space, with the recipes that it stands for."""

    run: Run
    concurrencies: tuple[int, ...]
    subjects: list[Subject] = field(default_factory=list)
    missing: InputError | None = None
    is_folder_there: bool = False  # the folder in which the missing recipe would lie

    @property
    def is_linked(self) -> bool:
        return bool(self.run.link)


@dataclass
class MasterEntry:
    key: str
    written: Block
    file: File
    settings: CheckSettings
    items: list[MasterItem] = field(default_factory=list)

    @property
    def linked(self) -> list[tuple[Run, Subject]]:
        return [(i.run, subject) for i in self.items if i.is_linked for subject in i.subjects]


@dataclass
class Changelog:
    file: File
    base: File | None
    keys: set[str]  # of the master configs beside it
    changed: dict[str, Place] = field(default_factory=dict)  # keys whose deployments changed
