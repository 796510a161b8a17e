"""Plans a deployment without a frontend, whose one worker owns the public port."""

from servemake.planning.context import Access
from servemake.planning.frontends.base import Frontend
from servemake.recipes.recipe import Recipe


class Direct(Frontend):
    def __init__(self, *engines: str) -> None:
        self.engines = engines

    def access(self, recipe: Recipe) -> Access:
        return "direct"
