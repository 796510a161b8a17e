"""Builds a Recipe from one variant's data: validates it, translates it and adds site defaults."""

import fnmatch
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from servemake.recipes.arguments import with_extra_args
from servemake.recipes.datasets import find_dataset
from servemake.recipes.endpoints import with_stand_in
from servemake.recipes.recipe import ROLE_NAMES, Recipe, Spec, UnusedKey
from servemake.recipes.schema import v1
from servemake.recipes.schema.site import Site
from servemake.recipes.secrets import take_secrets
from servemake.recipes.yaml.blocks import Block, error_at, find_place, find_value, merge
from servemake.recipes.yaml.reader import Document
from servemake.recipes.yaml.structs import coerce, validate

MAX_CONCURRENCY = 1_000_000
MAX_POINTS = 1_000

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def to_schema2(data: Block, path: Path) -> tuple[Block, list[UnusedKey]]:
    """Returns a valid copy in schema 2, which the caller may change."""
    if data.get("endpoint") is not None:
        data = with_stand_in(data)
    is_legacy = str(data.get("schema", "2" if "roles" in data else "1")) == "1"
    kind = v1.LegacySpec if is_legacy else Spec
    _refuse_mixed_layouts(data, is_legacy)
    written = coerce(data, kind)
    validate(written, kind, path)
    if not is_legacy:
        _settle_engines(written)
    for name in ("backend", "frontend", "benchmark"):
        if kind_name := find_value(written, name, "type"):
            written[name]["type"] = kind_name.lower()
    if is_legacy:
        return written, v1.translate(written)
    written["schema"] = 2
    _settle_frontend(written)
    return written, []


def build_recipe(
    written: Block,
    site: Site,
    documents: Sequence[Document],
    variant: str | None,
    unused: Sequence[UnusedKey] = (),
) -> Recipe:
    """`written` comes from to_schema2. The first document is the one that the user named."""
    path, secrets = documents[0].path, dict[str, str]()
    written = written if "endpoint" in written else _with_site_defaults(written, site)
    _inherit_engine(written)
    take_secrets(written, secrets)
    _check_variable_names(written)
    spec = validate(written, Spec, path)
    mounts = dict(text.split(":", 1) for text in spec.extra_mount if ":" in text)
    dataset = find_dataset(spec.benchmark, mounts | spec.container_mounts, path, site)
    files = [document.path for document in documents] + ([dataset.path] if dataset else [])
    recipe = Recipe(
        path=path,
        variant=variant,
        spec=spec,
        written=written,
        source_files=tuple(files),
        dataset=dataset,
        concurrencies=read_concurrencies(written),
        secrets=secrets,
        duplicates=tuple(twice for document in documents for twice in document.duplicates),
        unused_keys=tuple(unused),
    )
    _check_roles(recipe)
    _join_extra_args(recipe)
    return recipe


def read_concurrencies(written: Block) -> tuple[int, ...]:
    given = find_value(written, "benchmark", "concurrencies") or []
    parts = re.split(r"\s*[xX,]\s*|\s+", given.strip()) if isinstance(given, str) else given
    place = find_place(written, "benchmark", "concurrencies")
    if len(parts) > MAX_POINTS:
        raise error_at(f"there are more than the limit of {MAX_POINTS:,} concurrencies.", place)
    for part in parts:
        if not (re.fullmatch(r"[0-9]{1,7}", str(part)) and 0 < int(part) <= MAX_CONCURRENCY):
            raise error_at(
                f"`benchmark.concurrencies` must be whole numbers from 1 to {MAX_CONCURRENCY:,}, "
                f'such as [4, 8] or "4x8", not `{str(part)[:60]}`.',
                place,
            )
    return tuple(map(int, parts))


def _refuse_mixed_layouts(data: Block, is_legacy: bool) -> None:
    for key in ("engine", "roles") if is_legacy else ("backend", "infra"):
        if key in data:
            fix = (
                "belongs to `schema: 2`. Without that, write `backend` and `resources`."
                if is_legacy
                else "belongs to the older layout. Schema 2 has `engine`, `roles` and `services`."
            )
            raise error_at(f"`{key}` {fix}", data.places.get(key))


def _settle_engines(written: Block) -> None:
    """Turns each `engine` into a mapping with its type in lower case."""
    for owner in (written, *written["roles"].values()):
        if isinstance(name := find_value(owner, "engine"), str):
            owner.child("engine").put("type", name, owner.places.get("engine"))
        if name := find_value(owner, "engine", "type"):
            owner["engine"]["type"] = name.lower()


def _inherit_engine(written: Block) -> None:
    """A role's own engine options are laid over the recipe's."""
    for role in written["roles"].values():
        own, common = find_value(role, "engine"), written.get("engine")
        if isinstance(own, dict) and isinstance(common, dict):
            role["engine"] = merge(common, own, null_deletes=False)


def _settle_frontend(written: Block) -> None:
    frontend = written.child("frontend")
    workers = sum(find_value(written, "roles", name, "workers") or 0 for name in ROLE_NAMES)
    if frontend.get("type") == "sglang" and workers > 1:  # early files mean the router
        frontend["type"] = "sglang-router"
    if find_value(written, "engine", "type") == "command":
        frontend.setdefault("type", "none")


def _with_site_defaults(written: Block, site: Site) -> Block:
    defaults: dict[str, Any] = {}
    if hardware := {k: v for k in ("gpu_type", "gpus_per_node") if (v := getattr(site, k))}:
        defaults["resources"] = hardware
    if site.default_health_check and "health_check" not in written:
        defaults["health_check"] = site.default_health_check
    image = written["model"]["container"]
    for pattern, keys in site.recipe_defaults.items():
        if fnmatch.filter((image, site.containers.get(image, image)), pattern):
            defaults = merge(defaults, _for_roles_of(keys, written))
    if not defaults:
        return written
    merged = merge(defaults, written, null_deletes=False)
    merged.places.update(written.places)
    completed: Block = coerce(merged, Spec)
    return completed


def _for_roles_of(keys: dict[str, Any], written: Block) -> dict[str, Any]:
    if not isinstance(roles := keys.get("roles"), dict):
        return keys
    absent = {name: None for name in ROLE_NAMES if not written["roles"].get(name)}
    return merge(keys, {"roles": absent}) if roles else keys


def _join_extra_args(recipe: Recipe) -> None:
    """Joins them to `args` in the written data. The spec keeps them apart for the launch."""
    for name in recipe.roles:
        role = recipe.written["roles"][name]
        if words := role.get("extra_args"):
            args = role.child("args", role.places.get("extra_args"))
            role["args"] = with_extra_args(recipe.engine.type, args, words)


def _check_variable_names(written: Block) -> None:
    owners = [*written["roles"].values(), *written.get("services", [])]
    owners += [written.get("frontend"), written.get("benchmark")]
    blocks = [written.get("environment"), *(find_value(owner, "env") for owner in owners)]
    blocks += [find_value(owner, "options", "worker_env") for owner in owners]
    for block in blocks:
        for name in block or ():
            if not _VARIABLE.fullmatch(name):
                cause = f"`{name}` cannot be the name of an environment variable."
                raise error_at(cause, find_place(block, name))


def _check_roles(recipe: Recipe) -> None:
    if not recipe.roles:
        raise recipe.error("there are no workers. Give prefill and decode, or agg.", "roles")
    if "agg" in recipe.roles and len(recipe.roles) > 1:
        raise recipe.error("agg workers cannot run beside prefill or decode.", "roles", "agg")
    for name, role in recipe.roles.items():
        if recipe.engine_of(name).type != recipe.engine.type:
            raise recipe.error("all roles must use one engine.", "roles", name, "engine")
        if role.nodes == "colocate" and name != "decode":
            raise recipe.error("only decode can `colocate`.", "roles", name, "nodes")
