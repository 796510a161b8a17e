"""Defines the questions that the planner asks of every engine."""

import json
from typing import Any

from servemake.formats.deployment import RoleShape
from servemake.planning import symbols
from servemake.planning.context import Access, Invocation, PlanContext
from servemake.planning.flags import Flags, dashed
from servemake.planning.placement.gpus import PlacedWorker
from servemake.planning.placement.ranks import Rank, Spread
from servemake.recipes.recipe import Recipe


class Engine:
    options: tuple[str, ...] = ()  # the keys of `engine` that it reads
    numeric_flags: tuple[str, ...] = ("port",)  # planning depends on them
    uses_mpi = False  # a worker is one step over all its nodes

    # A switch is off when it is left out, unless it is one of these. They need --no-NAME.
    on_by_default: tuple[str, ...] = ()

    def spelt_out(self, flags: Flags) -> dict[str, Any]:
        """Returns the flags with each `false` written in the way that makes it take effect."""
        negated = [k for k in flags if flags[k] is False and dashed(k) in self.on_by_default]
        kept = {key: value for key, value in flags.items() if key not in negated}
        return kept | {f"no-{dashed(key)}": True for key in negated}

    def launch(self, context: PlanContext, rank: Rank) -> Invocation:
        raise NotImplementedError

    def name(self, recipe: Recipe) -> str:
        """Returns the name under which results show the engine."""
        return recipe.engine.type

    def shape(self, held: RoleShape, flags: Flags) -> RoleShape:
        """Adds the parallel sizes."""
        return held

    def gpu_factors(self, shape: RoleShape) -> tuple[tuple[str, ...], ...]:
        """Returns the flags, each with its aliases, whose product is a worker's GPUs."""
        return ()

    def spread(self, recipe: Recipe, worker: PlacedWorker, access: Access) -> Spread:
        return Spread()

    def speculative(self, flags: Flags) -> str | None:
        return None

    def replaced_flags(self, context: PlanContext, rank: Rank) -> tuple[str, ...]:
        """Returns the recipe's flags that give way to the planner's own."""
        return ()

    def files(self, context: PlanContext) -> dict[str, str]:
        return {}


def disaggregation_mode(rank: Rank) -> list[str]:
    return [] if rank.worker.role == "agg" else ["--disaggregation-mode", rank.worker.role]


def kv_events(context: PlanContext, rank: Rank, **defaults: Any) -> list[str]:
    wanted = context.recipe.roles[rank.worker.role].kv_events
    if wanted is False:
        return []
    config = {"publisher": "zmq", "topic": "kv-events", **defaults}
    config |= {} if wanted is True else wanted
    config["endpoint"] = f"tcp://*:{rank.kv_event_port}"
    return ["--kv-events-config", json.dumps(config)]


def config_dump(rank: Rank) -> str:
    return f"{symbols.HOST_LOG_DIR}/{symbols.hostname(rank.node)}_config.json"
