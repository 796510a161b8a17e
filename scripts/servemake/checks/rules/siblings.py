"""These rules find a recipe that was forgotten when its siblings got a new image or Dynamo."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from servemake.checks.finding import Problem
from servemake.checks.rules.policy import registry_image
from servemake.checks.subjects import Folder
from servemake.recipes.recipe import Recipe
from servemake.recipes.yaml.blocks import Place

FEWEST_AGREEING = 3

_Pin = tuple[str, Place | None] | None


def image_pin(recipe: Recipe) -> _Pin:
    image = recipe.spec.model.container
    return registry_image(image) or image, recipe.place("model", "container")


def dynamo_pin(recipe: Recipe) -> _Pin:
    dynamo = recipe.spec.dynamo
    if dynamo.install and recipe.spec.frontend.type == "dynamo":
        for key in ("sha", "rev", "wheel", "pypi"):
            if value := getattr(dynamo.source, key):
                return value, recipe.place("dynamo", "source", key)
    return None


def sibling_image(folder: Folder) -> Iterator[Problem]:
    return _odd_ones(folder, image_pin, "image")


def sibling_dynamo(folder: Folder) -> Iterator[Problem]:
    return _odd_ones(folder, dynamo_pin, "Dynamo pin")


def _odd_ones(folder: Folder, pin_of: Callable[[Recipe], _Pin], what: str) -> Iterator[Problem]:
    groups: dict[object, dict[str, set[Place | None]]] = defaultdict(lambda: defaultdict(set))
    for recipe in folder.recipes:
        if pin := pin_of(recipe):
            kind = recipe.engine.type, recipe.spec.resources.gpu_type, recipe.spec.model.path
            is_alias = pin_of is image_pin and not registry_image(pin[0])  # it may mean the same
            groups[kind, is_alias][pin[0]].add(pin[1])
    for places in groups.values():
        if len(places) == 2:
            odd, usual = sorted(places, key=lambda value: len(places[value]))
            place = places[odd].pop()
            is_alone = not places[odd] and len(places[usual]) >= FEWEST_AGREEING
            if is_alone and place and place.path in folder.checked:
                yield Problem(
                    place,
                    f"the {what} `{odd}` differs from that of all {len(places[usual])} recipes "
                    f"beside it for this model, GPU and engine, `{usual}`. Was it forgotten?",
                )
