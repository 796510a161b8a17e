"""Builds a recipe that runs a master config's single-node item through InferenceX's own script."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from servemake.errors import InputError
from servemake.recipes.catalogs.master_spec import FixedLengths, Run, Scenario
from servemake.recipes.schema.site import Site
from servemake.recipes.yaml.blocks import Block, find_value, located
from servemake.recipes.yaml.reader import Document

SCRIPTS_FOLDER = "benchmarks/single_node"

_CONTEXT_MARGIN = 256
_MOST_DRAM_MIB = 2_861_022  # InferenceX's cap on what a node may offload to
_FAKES = re.compile(
    r"^[^#\n]*?(SGLANG_SIMULATE_\w+|\w+_FORCE_NUM_ACCEPTED_TOKENS|synthetic_acceptance\w*"
    r"|spec-decode-acceptance-\w+|\w+_SIMULATION_STRATEGY|ENABLE_PERFECT_ROUTER|load-format.dummy)",
    re.MULTILINE,
)


def find_script(run: Run, checkout: Path) -> Path:
    """A script that names its framework comes first, as in InferenceX's launchers."""
    entry, is_fixed = run.entry, isinstance(run.scenario, FixedLengths)
    folder = checkout / SCRIPTS_FOLDER / ("fixed_seq_len" if is_fixed else "agentic")
    stem = f"{entry.model_prefix}_{entry.precision}_{_gpu_type(run)}"
    suffix = "_mtp" * (run.item.spec_decoding == "mtp")
    names = [f"{stem}_{entry.framework}{suffix}.sh"]
    names += [] if entry.framework in ("trt", "atom") else [f"{stem}{suffix}.sh"]
    for name in names:
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"{folder} has no script {' or '.join(names)}.")


def build(run: Run, checkout: Path, site: Site, read: Callable[[Path], Document]) -> Block:
    entry, item, script = run.entry, run.item, find_script(run, checkout)
    gpus = item.tp * item.pp * item.pcp_size
    runners = checkout / "configs/runners.yaml"
    hardware = find_value(read(runners).data, "hardware", entry.runner) if runners.is_file() else {}
    per_node = find_value(hardware, "gpus-per-node") or (4 if "gb" in _gpu_type(run) else 8)
    fake = _FAKES.search(script.read_text(errors="replace"))
    sizes = {
        "tp": item.tp,
        "ep": item.ep,
        "pp": item.pp,
        "dcp": item.dcp_size,
        "pcp": item.pcp_size,
    }
    args = sizes | {
        "script": str(script.relative_to(checkout)),
        "framework": entry.framework,
        "dp-attn": item.dp_attn,
        "spec-decoding": item.spec_decoding,
        "faked-work": fake[1] if fake else False,
    }
    env = {"MODEL_PREFIX": entry.model_prefix, "PRECISION": entry.precision}
    if isinstance(run.scenario, Scenario):
        env |= _offloading(run, run.scenario, hardware, gpus / per_node)
    env |= dict(text.split("=", 1) for text in item.additional_settings)
    recipe = {
        "schema": 2,
        "name": run.key,
        "model": {"path": entry.model, "container": entry.image, "precision": entry.precision},
        "resources": {"gpu_type": _gpu_type(run), "gpus_per_node": per_node},
        "slurm": {"time_limit": site.default_time_limit or "8:00:00"},
        "engine": {"type": "script"},
        "frontend": {"type": "none"},
        "roles": {"agg": {"nodes": 1, "workers": 1, "gpus": gpus, "args": args, "env": env}},
        "benchmark": {"type": "inferencex", "checkout": str(checkout), "env": _load(run)},
    }
    written: Block = located(recipe, run.place)
    return written


def _gpu_type(run: Run) -> str:
    return run.entry.runner.lower().removeprefix("cluster:").partition("-")[0]


def _load(run: Run) -> dict[str, str]:
    """Returns the variables with which InferenceX's workflow describes the load."""
    prefix, scenario = run.entry.model_prefix, run.scenario
    shared = {"DISAGG": "false", "RUN_EVAL": "false", "EVAL_ONLY": "false"}
    shared |= {"RANDOM_RANGE_RATIO": "0.8", "EXP_NAME": f"{prefix}_{run.lengths}"}
    if isinstance(scenario, FixedLengths):
        return shared | {
            "ISL": str(scenario.isl),
            "OSL": str(scenario.osl),
            "MAX_MODEL_LEN": str(scenario.isl + scenario.osl + _CONTEXT_MARGIN),
            "SCENARIO_TYPE": "fixed-seq-len",
            "SCENARIO_SUBDIR": "fixed_seq_len/",
            "IS_AGENTIC": "0",
            "REQUIRE_POWER": str(int(scenario.require_power)),
            "RESULT_FILENAME": f"{prefix}_isl{scenario.isl}_osl{scenario.osl}",
        }
    return shared | {
        **dict.fromkeys(("ISL", "OSL", "MAX_MODEL_LEN", "REQUIRE_POWER"), "0"),
        "SCENARIO_TYPE": "agentic-coding",
        "SCENARIO_SUBDIR": "agentic/",
        "IS_AGENTIC": "1",
        "DURATION": str(scenario.duration),
        "AIPERF_FAILED_REQUEST_THRESHOLD": "0.10",
        "RESULT_FILENAME": f"{prefix}_agentic",
    }


def _offloading(run: Run, scenario: Scenario, hardware: Any, share: float) -> dict[str, str]:
    """A worker may offload to its GPUs' share of the node's memory."""
    item, gigabytes = run.item, 0
    if item.kv_offloading == "dram":
        mib = str(find_value(hardware, "available-cpu-dram-mib")).replace("_", "")
        if not mib.isdecimal() or not scenario.dram_utilization:
            raise InputError(
                "offloading needs `dram-utilization`, and the runner's `available-cpu-dram-mib` "
                "in configs/runners.yaml."
            )
        usable = min(int(mib), _MOST_DRAM_MIB) * 2**20 * scenario.dram_utilization
        gigabytes = int(usable * share / 1e9)
    backend = item.kv_offload_backend
    described = {"KV_OFFLOAD_BACKEND_METADATA": backend, "ROUTER_METADATA": item.router}
    return {
        "KV_OFFLOADING": item.kv_offloading or "none",
        "KV_OFFLOAD_BACKEND": str(find_value(backend, "name") or backend or ""),
        "TOTAL_CPU_DRAM_GB": str(gigabytes),
        **{name: json.dumps(value) for name, value in described.items() if value},
    }
