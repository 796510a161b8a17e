"""Plans any OpenAI-compatible server from its command line."""

from servemake.planning import symbols
from servemake.planning.context import Access, Invocation, PlanContext
from servemake.planning.engines.base import Engine
from servemake.planning.flags import command_words, engine_arguments, joined
from servemake.planning.placeholders import fill
from servemake.planning.placement.gpus import PlacedWorker
from servemake.planning.placement.ranks import Rank, Spread
from servemake.recipes.recipe import Recipe


class AnyCommand(Engine):
    options = ("command", "health_path", "served_model_name")

    def launch(self, context: PlanContext, rank: Rank) -> Invocation:
        worker = rank.worker
        values = {
            "host": symbols.ANY_ADDRESS,
            "port": context.http_port(rank),
            "model": context.model_argument,
            "served_model_name": context.served_model_name,
            "role": worker.role,
            "gpus": joined(rank.gpus),
            "leader": symbols.address(worker.leader),
            "nodes": len(worker.nodes),
            "node_rank": rank.node_rank,
            "bootstrap_port": rank.bootstrap_port,
        }
        argv = command_words(context.recipe.engine_of(worker.role).command)
        argv += engine_arguments(context.recipe.roles[worker.role].args)
        return Invocation([fill(word, values) for word in argv])

    def spread(self, recipe: Recipe, worker: PlacedWorker, access: Access) -> Spread:
        try:
            words = command_words(recipe.engine_of(worker.role).command)
        except ValueError as error:
            raise recipe.error(f"`engine.command`: {error}.", "engine", "command") from None
        if not any("{port}" in word for word in words):
            cause = "`engine.command` must be a server's command line with {port} in it."
            raise recipe.error(cause, "engine", "command")
        return Spread()
