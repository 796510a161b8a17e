"""No frontend: the one worker owns the public port."""

from servemake.planning.frontends.base import Frontend
from servemake.planning.job import Access
from servemake.recipes.recipe import Recipe


class Direct(Frontend):
    def __init__(self, *engines: str) -> None:
        self.engines = engines

    def access(self, recipe: Recipe) -> Access:
        return "direct"
