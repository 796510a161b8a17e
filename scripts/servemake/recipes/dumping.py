"""Writes a loaded recipe as a file of its own, which describes the same deployment."""

from typing import Any

import msgspec
import yaml

from servemake.formats.keys import without_defaults
from servemake.masking.secrets import PLACEHOLDER
from servemake.recipes.recipe import Recipe


def recipe_keys(recipe: Recipe) -> dict[str, Any]:
    """Returns its keys in schema 2, with the site's defaults and without `tune`."""
    keys: dict[str, Any] = {"name": recipe.name, "schema": 2}
    keys |= msgspec.to_builtins(without_defaults(recipe.spec)) | {"schema": 2}
    keys.pop("tune", None)
    if recipe.spec.endpoint:
        keys = {key: keys[key] for key in ("name", "model", "endpoint", "benchmark")}
        keys["model"] = {"path": recipe.spec.model.path}
        keys["endpoint"] |= {"url": "${ENDPOINT_URL}"}
    if recipe.dataset:  # a relative path would be read from the new file's folder
        key = "dataset_path" if recipe.spec.benchmark.dataset_name == "custom" else "trace_file"
        keys["benchmark"][key] = str(recipe.dataset.path)
    return keys


def as_yaml(keys: dict[str, Any]) -> str:
    """Leaves out the secrets, which the user then has to export."""
    return yaml.safe_dump(_without_secrets(keys), sort_keys=False, allow_unicode=True)


def _without_secrets(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {k: _without_secrets(v) for k, v in value.items() if not PLACEHOLDER.fullmatch(str(v))}
