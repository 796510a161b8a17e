"""The context tells engines, frontends and services about the deployment that they belong to."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import Literal

from servemake.formats.deployment import RoleName
from servemake.planning import symbols
from servemake.planning.flags import flag
from servemake.planning.placement.gpus import Placement
from servemake.planning.placement.ranks import PUBLIC_PORT, Rank
from servemake.planning.plan import Fallback
from servemake.recipes.recipe import Recipe, Spec
from servemake.recipes.schema.site import Site

SIMULATOR_IMAGE = "simulator"
NO_IMAGE = "none"

# How requests reach workers: through Dynamo's runtime, from a router, or from the client itself.
Access = Literal["dynamo", "routed", "direct"]


@dataclass(frozen=True)
class PlanContext:
    recipe: Recipe
    site: Site
    placement: Placement
    ranks: tuple[Rank, ...]
    access: Access

    @property
    def spec(self) -> Spec:
        return self.recipe.spec

    @property
    def is_disaggregated(self) -> bool:
        return "agg" not in self.recipe.roles

    @cached_property
    def model_path(self) -> str:
        return self.site.model_paths.get(self.spec.model.path, self.spec.model.path)

    @property
    def model_argument(self) -> str:
        return self.model_path[3:] if self.model_path.startswith("hf:") else symbols.MODEL_DIR

    @property
    def model_folder_name(self) -> str:
        return PurePosixPath(self.model_path.removeprefix("hf:")).name

    @cached_property
    def served_model_name(self) -> str:
        for role in self.recipe.roles:
            if name := self.recipe.engine_of(role).served_model_name:
                return name.replace("{model}", self.model_argument)
        for role in self.recipe.roles:
            if name := flag(self.recipe.flags_of(role), "served-model-name"):
                return str(name[0] if isinstance(name, list) else name)
        return self.model_folder_name

    @cached_property
    def gpu_vendor(self) -> Literal["nvidia", "amd"] | None:
        gpu_type = self.spec.resources.gpu_type.lower()
        if gpu_type == "cpu" or self.spec.model.container == SIMULATOR_IMAGE:
            return None
        is_amd = re.search(r"(?<![a-z])mi-?\d|amd|radeon|instinct|gfx\d", gpu_type)
        return "amd" if is_amd else "nvidia"

    @property
    def mask_variable(self) -> str:
        default = "ROCR_VISIBLE_DEVICES" if self.gpu_vendor == "amd" else "CUDA_VISIBLE_DEVICES"
        return self.site.visible_devices_env or default

    def image(self, name: str | None = None) -> str | None:
        """Returns the image behind an alias. If the workers need none, no other process does."""
        if self.spec.model.container in (SIMULATOR_IMAGE, NO_IMAGE):
            name = None if name == self.spec.frontend.nginx_container else name
        name = name or self.spec.model.container
        image = self.site.containers.get(name, name)
        return None if image in (SIMULATOR_IMAGE, NO_IMAGE) else image

    def http_port(self, rank: Rank) -> int:
        """Returns the port that a rank serves on. A recipe's own `port` comes last, and wins."""
        if not rank.http_port or self.access == "direct":
            return rank.http_port and PUBLIC_PORT
        return int(flag(self.recipe.flags_of(rank.worker.role), "port") or rank.http_port)

    def serving(self, role: RoleName) -> list[Rank]:
        return [rank for rank in self.ranks if rank.worker.role == role and rank.http_port]

    def url(self, rank: Rank, scheme: str = "http") -> str:
        return f"{scheme}://{symbols.address(rank.node)}:{self.http_port(rank)}"


@dataclass(frozen=True)
class Invocation:
    """An invocation is the part of a process that its engine or frontend decides."""

    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)  # wins over the recipe's
    unset_env: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()
    masks_gpus: bool = True
    fallbacks: tuple[Fallback, ...] = ()
