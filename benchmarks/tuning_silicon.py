"""Turns a table of measurements on real GPUs into the tuner's candidates and points."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from servemake.formats.deployment import RoleShape
from servemake.planning.fit.checkpoint import Checkpoint, describe_checkpoint
from servemake.planning.fit.gpus import find_gpu
from servemake.planning.fit.memory import ENGINE_MEMORY, fit_shape
from servemake.tuning.inputs import Candidate, Measured

DATA = Path(__file__).resolve().parents[2] / "shared/data"
GROUP = ("source", "model", "gpu_type", "engine", "precision", "isl", "osl")


def config_file(folder: Path, model: str) -> Path | None:
    """Finds ORG--NAME.json for a model, whatever its publisher and quantisation."""

    def family(name: str) -> str:
        name = re.sub(r"^(meta|nvidia)-|-(instruct|fp8|nvfp4)", "", name.lower())
        return re.sub(r"deepseek-v3(\.1)?$", "deepseek-r1", name)

    wanted = family(model.rpartition("/")[2])
    files = sorted(folder.glob("*.json"), key=lambda file: len(file.name))
    return next((f for f in files if family(f.stem.rpartition("--")[2]) == wanted), None)


def role_shapes(row: Mapping[str, Any]) -> tuple[RoleShape, ...]:
    def shape(name: Any, prefix: str, gpus: int) -> RoleShape:
        has_dp_attention = str(row[f"{prefix}dp_attention"]) == "True" and gpus > 1
        return RoleShape(
            name=name,
            workers=int(row[f"{prefix}workers"]),
            gpus_per_worker=gpus,
            tensor_parallel=gpus,
            data_parallel=gpus if has_dp_attention else 1,
            expert_parallel=max(int(row[f"{prefix}ep"]), 1),
            dp_attention=has_dp_attention,
        )

    if not int(row["prefill_workers"]):
        return (shape("agg", "", int(row["worker_gpus"])),)
    prefill = shape("prefill", "prefill_", int(row["prefill_gpus"]))
    return prefill, shape("decode", "", int(row["worker_gpus"]))


@cache
def read_model(folder: Path | None, model: str) -> Checkpoint | None:
    file = folder and config_file(folder, model)
    return describe_checkpoint(json.loads(file.read_text())) if file else None


def candidate_of(row: Mapping[str, Any], models: Path | None, **more: Any) -> Candidate:
    """`models` is a folder of configs. Without its model's config, the tuner knows less."""
    roles, checkpoint = role_shapes(row), read_model(models, row["model"])
    isl, osl, precision, engine = int(row["isl"]), int(row["osl"]), row["precision"], row["engine"]
    most_requests = None
    if checkpoint and engine in ENGINE_MEMORY:
        # The rows do not tell their flags. Most quantised deployments have an 8-bit cache.
        flags = {"kv-cache-dtype": "auto" if precision == "bf16" else "fp8"}
        fit = fit_shape(checkpoint, precision, find_gpu(row["gpu_type"]), engine, roles[-1], flags)
        most_requests = fit.most_requests(isl + osl)
    return Candidate(
        name=str((*(row[key] for key in GROUP[1:]), row["engine_version"], roles)),
        **{key: row[key] for key in ("model", "precision", "gpu_type", "engine")},
        **{"isl": isl, "osl": osl, "roles": roles, "checkpoint": checkpoint},
        settings=((("version", row["engine_version"]),),) * len(roles),
        most_requests=most_requests,
        **more,
    )


def closed_loop_point(
    candidate: Candidate, load: int, ttft_ms: float, tpot_ms: float, passes: bool = True
) -> Measured:
    rate = 1000 * load / (ttft_ms + tpot_ms * candidate.osl)
    return Measured(candidate, load, ttft_ms, tpot_ms, rate, passes)


def read_groups(
    path: Path, models: Path | None, by: tuple[str, ...] = GROUP
) -> dict[tuple[str, ...], list[Measured]]:
    groups = defaultdict(list)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            measured = int(row["concurrency"]), float(row["ttft_ms"]), float(row["tpot_ms"])
            point = closed_loop_point(candidate_of(row, models), *measured)
            groups[tuple(row[key] for key in by)].append(point)
    return groups
