"""Implements `servemake plan`."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from servemake.cli.output import JsonOption, print_json
from servemake.cli.site import site_with_folders, study_check_settings, study_site_file
from servemake.errors import InputError, Skipped
from servemake.messages import print_message

if TYPE_CHECKING:
    from servemake.checks.fitting import FitSummary, Fitter
    from servemake.formats.deployment import RoleName
    from servemake.planning.context import PlanContext
    from servemake.planning.plan import Plan
    from servemake.recipes.catalogs.filters import MasterFilters
    from servemake.recipes.schema.site import Site


def _filter(text: str) -> Any:
    return typer.Option(help=f"Master configs: {text}", show_default=False)


def plan(
    paths: Annotated[list[str], typer.Argument(help="Files, folders, globs or FILE:VARIANT.")],
    as_json: JsonOption = False,
    site: Annotated[Path | None, typer.Option(help="A site file. Default: the study's.")] = None,
    recipe_folder: Annotated[list[str] | None, _filter("a folder with their recipes.")] = None,
    model_prefix: Annotated[list[str] | None, _filter("keys that start with this.")] = None,
    precision: Annotated[list[str] | None, _filter("this precision.")] = None,
    framework: Annotated[list[str] | None, _filter("this framework.")] = None,
    runner: Annotated[list[str] | None, _filter("this runner.")] = None,
    seq_lens: Annotated[list[str] | None, _filter("1k1k, 8k1k or ISL_OSL.")] = None,
    min_conc: Annotated[int | None, _filter("no lower concurrency.")] = None,
    max_conc: Annotated[int | None, _filter("no higher concurrency.")] = None,
    smoke: Annotated[bool, typer.Option("--smoke", help="Master configs: one point each.")] = False,
) -> None:
    """Show who runs where, with which command. Needs no site, cluster or model.

    Where it finds the model, it also shows how weights and KV cache fit the GPUs.

    Example: servemake plan recipes/quickstart --json
    """
    from servemake.checks.fitting import Fitter
    from servemake.recipes.catalogs.filters import MasterFilters
    from servemake.recipes.yaml.structs import convert_struct

    wanted = {"model_prefix": model_prefix, "precision": precision, "framework": framework}
    wanted |= {"runner": runner, "seq_lens": seq_lens}
    limits = {"min_conc": min_conc, "max_conc": max_conc, "smoke": smoke}
    filters = convert_struct(wanted | limits, MasterFilters, "the command line")
    counts, noted = Counter[str](), set[str]()
    known_site = site_with_folders(site or study_site_file(), recipe_folder or [])
    fitter = Fitter(known_site)
    for result in _plans(paths, known_site, filters):
        if isinstance(result, Skipped):
            counts["skipped"] += 1
            print_message(f"skipped: {result}")
        elif isinstance(result, InputError):
            counts["with an error"] += 1
            print_message(f"error: {result}")
        else:
            counts["planned"] += 1
            _show(*result, fitter, as_json, noted)
    if counts.total() > 1:
        print_message(f"In all: {', '.join(f'{count} {what}' for what, count in counts.items())}.")
    if counts["with an error"]:
        raise typer.Exit(2)


def _plans(
    paths: list[str], site: "Site", filters: "MasterFilters"
) -> Iterator["tuple[PlanContext, Plan] | InputError"]:
    from servemake.planning.planner import lay_out, plan_in_context
    from servemake.study.loading import possible_recipes

    checks = study_check_settings()
    for path in paths:
        for recipe in possible_recipes(path, site, filters, checks):
            if isinstance(recipe, InputError):
                yield recipe
                continue
            try:
                context = lay_out(recipe, site)
                yield context, plan_in_context(context)
            except InputError as error:
                yield error


def _show(
    context: "PlanContext", planned: "Plan", fitter: "Fitter", as_json: bool, noted: set[str]
) -> None:
    from servemake.checks.fitting import summarize_fit
    from servemake.planning.listing import listing
    from servemake.planning.unused_keys import unused_keys

    unused = unused_keys(context)
    fits = fitter.fit(context.recipe, planned.deployment.roles)
    memory = {role: summarize_fit(context.recipe, fit) for role, fit in fits.items()}
    if as_json:
        no_effect = {key: why for key, why, _ in unused}
        print_json(listing(context, planned) | {"no_effect": no_effect, "fit": memory})
    else:
        print("\n".join(_lines(context, planned, memory)), end="\n\n", flush=True)
    for key, reason, place in unused:
        where = f"{place.path}:{place.line}" if place else context.recipe.path
        if (note := f"note: {where}: `{key}` has no effect: {reason}.") not in noted:
            noted.add(note)
            print_message(note)


def _lines(
    context: "PlanContext", planned: "Plan", memory: dict["RoleName", "FitSummary"]
) -> Iterator[str]:
    from servemake.formats.labels import label
    from servemake.formats.points import Load, Needle
    from servemake.planning.flags import joined
    from servemake.planning.listing import shown

    recipe, deployment = context.recipe, planned.deployment
    count = "" if deployment.gpu_type.lower() == "cpu" else f"{deployment.gpus} x "
    yield f"{recipe.name}  ({recipe.selector})"
    yield (
        "  an endpoint: nothing is launched"
        if deployment.is_endpoint
        else (
            f"  {deployment.topology}: {deployment.engine} behind {deployment.frontend}, "
            f"{count}{deployment.gpu_type} "
            f"on {deployment.nodes} node{'s' * (deployment.nodes > 1)}"
            + (", simulated" if deployment.simulated else "")
        )
    )
    yield from (f"  {role} memory: {summary}" for role, summary in memory.items())
    if loads := [point for point in planned.points if isinstance(point, Load)]:
        first, levels = loads[0], joined(dict.fromkeys(load.concurrency for load in loads), ", ")
        inputs = joined(dict.fromkeys(load.isl for load in loads), ", ")
        lengths = f"{inputs} tokens in, {first.osl} out" if first.isl else "own prompts"
        yield f"  {lengths}, at concurrency {levels}"
    if cells := sum(isinstance(point, Needle) for point in planned.points):
        yield f"  needle in a haystack, {cells} cells"
    yield from (f"  {label(p)}" for p in planned.points if not isinstance(p, Load | Needle))
    if not planned.points:
        yield "  nothing is measured: the deployment stays up for manual use"
    client = None if planned.client_serves else planned.client
    processes = [*planned.processes, *filter(None, [client])]
    for process in sorted(processes, key=lambda process: process.node_index):
        nodes = "+".join(f"node{node}" for node in process.mpi_nodes or [process.node_index])
        who = f"{process.role} {process.worker_index}" if process.gpus else process.role
        yield f"  {nodes}  {who}" + (f"  GPUs {joined(process.gpus)}" if process.gpus else "")
        yield f"      {shlex.join(map(shown, process.argv))}"
