"""Defines the questions that the planner asks of every frontend."""

from typing import Literal

from servemake.planning.context import Access, Invocation, PlanContext
from servemake.recipes.recipe import Recipe

Protocol = Literal["dynamo", "sglang-router", "vllm-router", "workers"]


class Frontend:
    engines: tuple[str, ...]
    options: tuple[str, ...] = ()  # the keys of `frontend` that only it reads
    is_prepared = False  # it runs the setup script, as workers do

    def access(self, recipe: Recipe) -> Access:
        return "routed"

    def launch(self, context: PlanContext, port: int) -> Invocation:
        """The planner does not call this where the client reaches the worker directly."""
        raise NotImplementedError

    def protocol(self, context: PlanContext) -> Protocol:
        return "workers"

    def can_be_several(self, context: PlanContext) -> bool:
        return True

    def needs_running_workers(self, context: PlanContext) -> bool:
        """A router that is told its workers gives up on them long before a large model loads."""
        return True

    def registrations(self, context: PlanContext, role: str) -> int:
        return sum(1 for rank in context.ranks if rank.worker.role == role and rank.http_port)

    def files(self, context: PlanContext) -> dict[str, str]:
        return {}
