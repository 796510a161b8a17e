"""Builds a recipe from a master config's AMD item and its models file."""

import math
import re
from typing import Any

from servemake.errors import InputError, Skipped, suggestion
from servemake.recipes.catalogs import amd_sglang, mori
from servemake.recipes.catalogs.master_spec import FixedLengths, Run
from servemake.recipes.catalogs.shell_text import read_flags, read_variables
from servemake.recipes.schema.site import Site
from servemake.recipes.schema.v2 import Section
from servemake.recipes.yaml.blocks import Block, located, merge
from servemake.recipes.yaml.reader import Document
from servemake.recipes.yaml.structs import coerce, validate

FRAMEWORKS = {"vllm-disagg": "models_vllm.yaml", "sglang-disagg": "models.yaml"}
GPUS_PER_NODE = 8
ROUTER_IMAGE = "vllm/vllm-router:nightly-20260716-1fbcde7"

_ROLES = ("prefill", "decode")
_SHAPING = ("PREFILL_NODES", "DECODE_NODES", "DECODE_MTP_SIZE")


class VllmModel(Section, frozen=True, kw_only=True):
    prefill_flags: str = ""
    decode_flags: str = ""
    env: str = ""
    prefill_env: str = ""
    decode_env: str = ""
    hf_dir: str | None = None


def models_file(run: Run) -> str:
    if not isinstance(run.scenario, FixedLengths):
        cause = f"{run.key}: trace replay on AMD is a script of InferenceX's launcher."
        raise Skipped(cause, *(run.place or ())[:2])
    return FRAMEWORKS[run.entry.framework]


def build(run: Run, models: Document, site: Site) -> Block:
    name, is_vllm = run.entry.model.rpartition("/")[2], run.entry.framework == "vllm-disagg"
    kind = VllmModel if is_vllm else amd_sglang.SGLangModel
    model = coerce(_model_entry(models, [name] if is_vllm else [f"{name}-DI", name]), kind)
    validate(model, kind, models.path)
    sizes = {role: _worker_size(run, role) for role in _ROLES}
    engine = _vllm(run, model, sizes) if is_vllm else amd_sglang.build(run, model, sizes)
    exported = {key: value for key, value in run.settings.items() if key not in _SHAPING}
    gpu_type = re.search(r"mi\d+[a-z]?", run.entry.runner.lower())
    shared = {
        "schema": 2,
        "name": run.key,
        "model": {
            "path": _model_path(run, name, model.get("hf_dir"), site),
            "container": run.entry.image,
            "precision": run.entry.precision,
        },
        "resources": {
            "gpu_type": gpu_type[0] if gpu_type else run.entry.runner,
            "gpus_per_node": GPUS_PER_NODE,
            "spread_workers": True,
        },
        "slurm": {"time_limit": site.default_time_limit or "8:00:00"},
        "health_check": {"max_attempts": 360},
        "frontend": {"enable_multiple_frontends": False},
        "environment": exported,
        "roles": {role: _role(run, role, sizes[role], name) for role in _ROLES},
        "benchmark": _benchmark(run),
    }
    recipe = located(shared, run.place)
    return merge(recipe, located(engine, run.place))


def _model_entry(models: Document, names: list[str]) -> Any:
    known = models.data if isinstance(models.data, dict) else {}
    if (name := next((name for name in names if name in known), None)) is None:
        hint = suggestion(names[-1], map(str, known))
        raise InputError(f"{models.path} has no model `{names[-1]}`. {hint}")
    return known[name]


def _model_path(run: Run, name: str, folder: str | None, site: Site) -> str:
    aliases = (run.entry.model, name, folder)
    if alias := next((alias for alias in aliases if alias in site.model_paths), None):
        return alias
    is_cache_name = folder == "models--" + run.entry.model.replace("/", "--")
    return folder if folder and not is_cache_name else run.entry.model


def _worker_size(run: Run, role: str) -> int:
    pool = getattr(run.item, role)
    if not pool.num_worker or max(pool.pp, pool.dcp_size, pool.pcp_size) > 1:
        raise InputError(f"{role} needs workers, and no pp, dcp-size or pcp-size, on AMD.")
    # The launcher reads `tp` as GPUs of each node.
    size: int = run.number(f"{role.upper()}_NODES", pool.num_worker) * pool.tp // pool.num_worker
    return size


def _role(run: Run, role: str, size: int, name: str) -> dict[str, Any]:
    workers = getattr(run.item, role).num_worker
    return {
        "nodes": run.number(f"{role.upper()}_NODES", workers * math.ceil(size / GPUS_PER_NODE)),
        "workers": workers,
        "gpus": size,
        "env": mori.FABRIC | mori.MORI_IO,
        "args": {"served-model-name": name, "trust-remote-code": True},
    }


def _benchmark(run: Run) -> dict[str, Any]:
    assert isinstance(run.scenario, FixedLengths)
    return {
        "type": "sa-bench",
        "isl": run.scenario.isl,
        "osl": run.scenario.osl,
        "concurrencies": list(run.concurrencies),
        "min_prompts": 16,
        "use_chat_template": run.item.spec_decoding != "none",
    }


def _vllm(run: Run, model: Block, sizes: dict[str, int]) -> dict[str, Any]:
    roles = {}
    for role in _ROLES:
        pool = getattr(run.item, role)
        if pool.dp_attn:
            raise InputError("`dp-attn` would pass an SGLang flag, which vLLM refuses.")
        own = {"tensor-parallel-size": sizes[role]}
        own |= {"enable-expert-parallel": True} if pool.ep > 1 else {}
        env = merge(located(mori.VLLM, run.place), read_variables(model, "env"))
        roles[role] = {
            "args": merge(read_flags(model, (f"{role}_flags",)), located(own, run.place)),
            "env": merge(env, read_variables(model, f"{role}_env")),
        }
    policies = dict.fromkeys(("policy", "prefill-policy", "decode-policy"), "consistent_hash")
    return {
        "engine": {"type": "vllm", "connector": "moriio", "set_visible_devices": True},
        "frontend": {"type": "vllm-router", "container_image": ROUTER_IMAGE, "args": policies},
        "roles": roles,
    }
