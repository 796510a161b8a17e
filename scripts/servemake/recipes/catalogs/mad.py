"""Builds recipes from MAD's models.yaml. A variant is MODEL_MODE_XpYd; X and Y count nodes."""

import fnmatch
import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from servemake.errors import InputError, suggestion
from servemake.recipes.builder import build_recipe, to_schema2
from servemake.recipes.catalogs import mori
from servemake.recipes.catalogs.shell_text import read_flags
from servemake.recipes.recipe import Recipe
from servemake.recipes.schema.site import Site
from servemake.recipes.schema.v2 import Section
from servemake.recipes.yaml.blocks import Block, error_at, find_value, located, merge
from servemake.recipes.yaml.reader import Document
from servemake.recipes.yaml.structs import coerce, validate

GPUS_PER_NODE = 8
IMAGE_ALIAS = "mad-sglang"

_VARIANT = re.compile(r"(?s)(.*)_(tp|dp)_([1-9]\d{0,2})p([1-9]\d{0,2})d")
_NEEDS_DP_ATTENTION = "DeepSeek-V4-Flash-FP8"  # it has one KV head

# The file names no load, so the site's `recipe_defaults` can replace these.
_DEFAULTS: dict[str, Any] = {
    "slurm": {"time_limit": "4:00:00"},
    "health_check": {"max_attempts": 400},
    "benchmark": {"type": "sa-bench", "isl": 8192, "osl": 1024, "concurrencies": [16, 32]},
}


class MadModes(Section, frozen=True, kw_only=True):
    tp: str = ""
    dp: str = ""


class MadModel(Section, frozen=True, kw_only=True):
    base_flags: str = ""
    tp_flags: str = ""
    dp_flags: str = ""
    experimental_flags: str = ""
    prefill: MadModes = MadModes()
    decode: MadModes = MadModes()


def is_mad(data: Block) -> bool:
    return any(
        isinstance(find_value(model, role, mode), str)
        for model in data.values()
        for role in ("prefill", "decode")
        for mode in ("tp", "dp")
    )


def load_mad(document: Document, selector: str | None, site: Site) -> Iterator[Recipe | InputError]:
    defaults = {"**": _DEFAULTS} | site.recipe_defaults
    site = replace(site, recipe_defaults=defaults, gpu_type=site.gpu_type or "amd")
    for variant in _variants(document.data, selector):
        try:
            written, _ = to_schema2(_recipe(document, variant), document.path)
            yield build_recipe(written, site, [document], variant)
        except InputError as error:
            place = document.data.places.get(variant.rsplit("_", 2)[0])
            yield error if error.line else error_at(error.cause, place, document.path)


def _variants(data: Block, selector: str | None) -> list[str]:
    if selector and (match := _VARIANT.fullmatch(selector)) and match[1] in data:
        return [selector]
    usual: dict[str, str] = {}
    for name, model in data.items():
        shapes = [] if name == _NEEDS_DP_ATTENTION else ["tp_1p1d"]
        shapes += ["dp_1p1d", "dp_2p2d"] if find_value(model, "dp_flags") else []
        usual |= {f"{name}_{shape}": str(name) for shape in shapes}
    chosen = [name for name in usual if fnmatch.filter((name, usual[name]), selector or "*")]
    if not chosen:
        raise InputError(f"has no variant `{selector or '*'}`. {suggestion(str(selector), usual)}")
    return chosen


def _recipe(document: Document, variant: str) -> Any:
    name, mode, *nodes = _VARIANT.findall(variant)[0]
    model = coerce(document.data.get(name), MadModel)
    validate(model, MadModel, document.path)
    if mode == "dp" and not model.get("dp_flags"):
        raise InputError(f"{name} has no `dp_flags`, so it cannot run in dp mode.")
    env = mori.FABRIC | {"MORI_RDMA_DEVICES": "{rdma_devices}", "SGLANG_USE_AITER": "1"}
    env |= {"MORI_SHMEM_HEAP_SIZE": str(16 * 2**30)} if mode == "dp" else {}
    env |= mori.SGLANG_BY_MODEL[name] if name == _NEEDS_DP_ATTENTION else {}
    precision = re.search(r"(?i)(mx|nv)?fp[48]|bf16", name)
    recipe = {
        "schema": 2,
        "name": variant,
        "model": {
            "path": name,
            "container": IMAGE_ALIAS,
            "precision": precision[0].lower() if precision else "native",
        },
        "resources": {"gpus_per_node": GPUS_PER_NODE},
        "engine": "sglang",
        "frontend": {"type": "sglang-router", "enable_multiple_frontends": False},
        "environment": env,
        "roles": {
            role: _role(model, role, mode, int(count))
            for role, count in zip(("prefill", "decode"), nodes, strict=True)
        },
    }
    return located(recipe, document.data.places.get(name))


def _role(model: Block, role: str, mode: str, nodes: int) -> dict[str, Any]:
    workers = 1 if mode == "dp" else nodes
    size = GPUS_PER_NODE * nodes // workers
    launcher = {
        "tp-size": size,
        **({"dp-size": size, "ep-size": size} if mode == "dp" else {}),
        "trust-remote-code": True,
        "prefill-round-robin-balance": True,
        "decode-log-interval": 1,
        "log-level-http": "warning",
        "disaggregation-ib-device": "{rdma_devices}",
        "disaggregation-transfer-backend": "mori",
        # Under DP attention any other method makes KV transfers hang on a rank mismatch.
        "load-balance-method": "follow_bootstrap_room" if mode == "dp" else "round_robin",
    }
    texts = ("base_flags",), (f"{mode}_flags",), (role, mode), ("experimental_flags",)
    return {
        "nodes": nodes,
        "workers": workers,
        "env": {mori.DISPATCH_TOKENS: "16384" if role == "prefill" else "512"},
        "args": merge(launcher, read_flags(model, *texts)),
    }
