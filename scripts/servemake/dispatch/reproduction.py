"""Writes down what a reader of the report needs to run a recipe again, with nothing private."""

import json
import shlex
from collections import defaultdict
from dataclasses import replace as replace_recipe
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from servemake.errors import InputError
from servemake.formats.keys import without_defaults
from servemake.formats.points import Search
from servemake.formats.results import Reproduction
from servemake.masking.recipes import RecipeMask
from servemake.planning.identity.key_settings import without_bookkeeping
from servemake.planning.listing import shown
from servemake.planning.plan import Plan, Process
from servemake.recipes.dumping import as_yaml, recipe_keys
from servemake.recipes.recipe import Recipe
from servemake.recipes.schema.site import Site
from servemake.study.additions import Additions
from servemake.study.catalog import Variant
from servemake.study.study import Study


def reproduction_of(study: Study, variant: Variant) -> Reproduction | None:
    """Returns None if the recipe's file has been edited since it was planned."""
    settings, site = study.settings, study.site
    catalog = study.catalog.on_image(variant.image_given)
    try:
        recipe = catalog.recipe(variant, settings.filters)
        plan = catalog.plan(recipe, settings.filters)
    except InputError:
        return None
    if plan.deployment.key != variant.deployment.key:
        return None
    keys = recipe_keys(_self_contained(recipe, plan, catalog.additions))
    targets = [mount.container for mount in plan.mounts if mount.container != mount.host]
    mask = RecipeMask(private_words(site, plan), targets)
    text = as_yaml(mask.keys(_off_site(keys, site)))
    needed = recipe.spec.setup_script, recipe.dataset and str(recipe.dataset.path)
    config = {}
    if any(isinstance(point, Search) and point.goal == "slo" for point in variant.points):
        config["slos"] = json.dumps(list(map(without_defaults, settings.slos)))
    return Reproduction(
        recipe=text,
        masked=("endpoint.url",) * bool(plan.remote) + tuple(dict.fromkeys(mask.masked)),
        files=tuple(mask.text(Path(name).name) for name in needed if name),
        config=config,
        commands=_commands(plan, mask),
    )


def _self_contained(recipe: Recipe, plan: Plan, additions: Additions) -> Recipe:
    """Returns a recipe that asks by itself for what the config and the call have added."""
    spec = additions.amended(recipe).spec
    own, added = spec.benchmark.accuracy, additions.accuracy
    if not plan.deployment.faked_work:
        own = replace(
            own,
            needle=own.needle or added.needle,
            gsm8k=own.gsm8k or added.gsm8k,
            tasks=added.tasks | own.tasks,
            coherence=own.coherence and added.coherence,
        )
    spec = replace(spec, benchmark=replace(spec.benchmark, accuracy=own))
    return replace_recipe(recipe, spec=spec, dataset=None)


def private_words(site: Site, plan: Plan) -> dict[str, str]:
    return dict.fromkeys(site.hosts, "<host>") | {plan.allocation.account or "": "<account>"}


def _off_site(keys: dict[str, Any], site: Site) -> dict[str, Any]:
    """Drops what only books the job, and spells out the aliases that stand for something public."""
    for name in ("reporting", "output", "lock"):
        keys.pop(name, None)
    if time_limit := keys.pop("slurm", {}).get("time_limit"):
        keys["slurm"] = {"time_limit": time_limit}
    owners = [keys, keys["model"], keys.get("frontend", {}), keys.get("benchmark", {})]
    for owner in (*owners, *keys.get("roles", {}).values(), *keys.get("services", ())):
        for name in owner.keys() & {"sbatch_directives", "srun_options"}:
            owner[name] = without_bookkeeping(owner[name])
        for name in owner.keys() & {"container", "container_image", "nginx_container"}:
            image = site.containers.get(owner[name])
            if image and not image.startswith(("/", "~", "$", ".")):
                owner[name] = image
    if (model := site.model_paths.get(keys["model"]["path"], "")).startswith("hf:"):
        keys["model"]["path"] = model
    return keys


def _commands(plan: Plan, mask: RecipeMask) -> dict[str, str]:
    """The first process of each role stands for the others, which differ in ranks and ports."""
    roles: dict[str, list[Process]] = defaultdict(list)
    for process in filter(None, (*plan.processes, plan.client)):
        roles[process.role].append(process)
    commands = {}
    for role, (first, *others) in roles.items():
        words = [
            f"{name}={shlex.quote(mask.text(shown(text)))}" for name, text in first.env.items()
        ]
        lines = " ".join(words), mask.text(shlex.join(map(shown, first.argv)))
        more = f", the first of {len(others) + 1} processes" if others else ""
        commands[f"{role} on node{first.node_index}{more}"] = " \\\n".join(filter(None, lines))
    return commands
