"""Refuses combinations that cannot be planned, and keys whose effect we do not offer."""

import re
from collections.abc import Iterator

from servemake.errors import suggestion
from servemake.masking import secrets
from servemake.planning.engines import ENGINES
from servemake.planning.flags import find_key
from servemake.planning.frontends import FRONTENDS
from servemake.recipes.recipe import Recipe
from servemake.recipes.yaml.blocks import Key

MAX_SIZE = 65535


def check_support(recipe: Recipe) -> None:
    engine, frontend = recipe.engine.type, recipe.spec.frontend.type
    if engine not in ENGINES:
        cause = f"the engine `{engine}` is not supported. {suggestion(engine, ENGINES)}"
        raise recipe.error(cause, "engine", "type")
    if frontend not in FRONTENDS:
        cause = f"the frontend `{frontend}` is not supported. {suggestion(frontend, FRONTENDS)}"
        raise recipe.error(cause, "frontend", "type")
    if engine not in FRONTENDS[frontend].engines:
        fitting = ", ".join(name for name, other in FRONTENDS.items() if engine in other.engines)
        cause = f"the frontend {frontend} cannot serve {engine}. These can: {fitting}."
        raise recipe.error(cause, "frontend", "type")
    workers = [(name, role.workers) for name, role in recipe.roles.items()]
    if FRONTENDS[frontend].access(recipe) == "direct" and workers != [("agg", 1)]:
        cause = f"the frontend {frontend} routes nothing, so it needs exactly one agg worker."
        raise recipe.error(cause, "frontend", "type")
    for keys in _unsupported(recipe):
        raise recipe.error(f"`{'.'.join(map(str, keys))}` is not supported.", *keys)
    check_numbers(recipe)
    _check_slurm_options(recipe)


def _unsupported(recipe: Recipe) -> Iterator[tuple[Key, ...]]:
    spec = recipe.spec
    asked: dict[tuple[Key, ...], object] = {
        ("host_setup", "commands"): spec.host_setup.get("commands"),
        ("dynamo", "sidecar"): spec.dynamo.sidecar,
        ("engine", "failover"): recipe.engine.failover,
        ("engine", "numa_memory_bind", "local"): recipe.engine.numa_memory_bind == "local",
    }
    for name, role in recipe.roles.items():
        asked["roles", name, "sidecar"] = role.sidecar
    for index, service in enumerate(spec.services):
        for key in ("nodes", "terminal", "source", "build_command"):
            asked["services", index, key] = service.enabled and getattr(service, key)
        asked["services", index, "placement", "pool"] = service.placement.pool
        asked["services", index, "placement", "per"] = service.placement.per == "worker"
    return (keys for keys, value in asked.items() if value)


def _check_slurm_options(recipe: Recipe) -> None:
    spec = recipe.spec
    blocks: dict[tuple[Key, ...], dict[str, str]] = {
        ("sbatch_directives",): spec.sbatch_directives,
        ("srun_options",): spec.srun_options,
        **{("roles", n, "srun_options"): role.srun_options for n, role in recipe.roles.items()},
        **{("services", n, "srun_options"): s.srun_options for n, s in enumerate(spec.services)},
    }
    for keys, options in blocks.items():
        for name, value in options.items():
            if not re.fullmatch(r"-{0,2}[A-Za-z][\w-]*", name) or "\n" in value:
                cause = f"`{name}` must be an option with one line of text."
                raise recipe.error(cause, *keys, name)
            if secrets.PLACEHOLDER.search(value):
                cause = "Slurm shows its options to every user. Move the secret to `environment`."
                raise recipe.error(cause, *keys, name)


def check_numbers(recipe: Recipe) -> None:
    for name in recipe.roles:
        flags = recipe.flags_of(name)
        for flag in ENGINES[recipe.engine.type].numeric_flags:
            key = find_key(flags, flag)
            text = "1" if key is None else str(flags[key]).strip()
            if not (text.isdecimal() and len(text) < 6 and 0 < int(text) <= MAX_SIZE):
                cause = f"`{key}` must be a whole number from 1 to {MAX_SIZE}, not `{text[:60]}`."
                raise recipe.error(cause, "roles", name, "args", str(key))
