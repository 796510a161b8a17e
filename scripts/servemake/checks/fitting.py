"""Finds a recipe's model on this machine, and estimates how it fits each role."""

import os.path
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from servemake.cluster.assets.disks import Disk
from servemake.cluster.assets.models import find_model
from servemake.errors import InputError
from servemake.formats.deployment import RoleName, RoleShape
from servemake.planning.context import SIMULATOR_IMAGE
from servemake.planning.fit.checkpoint import Checkpoint, read_checkpoint
from servemake.planning.fit.gpus import GIB, find_gpu
from servemake.planning.fit.memory import ENGINE_MEMORY, RoleFit, fit_role
from servemake.recipes.recipe import Recipe
from servemake.recipes.schema.benchmark import LOAD_TYPES
from servemake.recipes.schema.site import Site


class Fitter:
    """Looks for each model once, however many recipes use it."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._folders: dict[tuple[str, str | None], Path | None] = {}

    def fit(self, recipe: Recipe, shapes: Iterable[RoleShape]) -> dict[RoleName, RoleFit]:
        """The result is empty if the model is not found, or its architecture is unknown."""
        if recipe.spec.model.container == SIMULATOR_IMAGE or not (folder := self._folder(recipe)):
            return {}
        return {shape.name: fit for shape in shapes if (fit := fit_role(recipe, shape, folder))}

    def checkpoint(self, recipe: Recipe) -> Checkpoint | None:
        folder = recipe.spec.model.container != SIMULATOR_IMAGE and self._folder(recipe)
        return read_checkpoint(folder) if folder else None

    def why_unchecked(self, recipe: Recipe) -> str | None:
        """Says why nothing is known of whether the recipe's model fits, and what would help."""
        name, gpu_type = recipe.spec.model.path, recipe.spec.resources.gpu_type
        if recipe.spec.model.container == SIMULATOR_IMAGE:
            return None
        if recipe.engine.type not in ENGINE_MEMORY:
            return f"The memory use of the engine `{recipe.engine.type}` is not known."
        if not (folder := self._folder(recipe)) or not os.path.exists(folder / "config.json"):  # noqa: PTH110
            return (
                f"The config.json of `{name}` is not on this machine. Name the model's folder in "
                "the site file's `model_paths`, or its parent in `model_folders`."
            )
        if not read_checkpoint(folder):
            return f"The architecture in {folder / 'config.json'} is not known."
        if not find_gpu(gpu_type) and gpu_type.lower() != "cpu":
            return f"The memory of the GPU `{gpu_type}` is not known. Check `resources.gpu_type`."
        return None

    def _folder(self, recipe: Recipe) -> Path | None:
        return self.find(recipe.spec.model.path, recipe.spec.identity.model.revision)

    def find(self, name: str, revision: str | None) -> Path | None:
        model = self._site.model_paths.get(name, name).removeprefix("hf:"), revision
        if model not in self._folders:
            self._folders[model] = None
            with suppress(InputError, OSError, RuntimeError, ValueError):  # the preflight says why
                self._folders[model] = find_model(*model, self._site, Disk())
        return self._folders[model]


def request_tokens(recipe: Recipe, role: RoleName) -> int | None:
    """The most tokens that a request holds in this role, if the recipe decides that."""
    load = recipe.spec.benchmark
    if not (load.longest_isl and load.osl) or load.type not in LOAD_TYPES or recipe.dataset:
        return None
    return load.longest_isl + (0 if role == "prefill" else load.osl)


class FitSummary(Struct, frozen=True):
    """The sizes are those of one GPU, and the requests those of all the role's workers."""

    weights_gib: float
    kv_cache_gib: float | None
    request_tokens: int | None
    most_requests: int | None

    def __str__(self) -> str:
        weights = f"{self.weights_gib} GiB of weights"
        if self.kv_cache_gib is None:
            return f"{weights} on each GPU"
        sizes = f"{weights} and about {self.kv_cache_gib} GiB of KV cache on each GPU"
        if self.most_requests is None:
            return sizes
        return f"{sizes}, for {self.most_requests} requests of {self.request_tokens} tokens"


def summarize_fit(recipe: Recipe, fit: RoleFit) -> FitSummary:
    tokens = request_tokens(recipe, fit.shape.name)
    return FitSummary(
        weights_gib=round(fit.weights / GIB, 1),
        kv_cache_gib=None if fit.kv_cache is None else round(fit.kv_cache / GIB, 1),
        request_tokens=tokens,
        most_requests=fit.most_requests(tokens) if tokens else None,
    )
