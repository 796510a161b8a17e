"""Decides what a job asks of Slurm, and what it mounts."""

import math
import re
from collections.abc import Mapping

from servemake.planning import symbols
from servemake.planning.context import PlanContext
from servemake.planning.engines import ENGINES
from servemake.planning.placeholders import fill
from servemake.planning.plan import Allocation, Mount

DEFAULT_MINUTES = 60


def allocation(context: PlanContext) -> Allocation:
    site, slurm, per_node = context.site, context.spec.slurm, context.spec.resources.gpus_per_node
    switched = {
        "gpus-per-node": (per_node, site.use_gpus_per_node_directive and context.gpu_vendor),
        "segment": (context.placement.nodes, site.use_segment_sbatch_directive),
        "exclusive": ("", site.use_exclusive_sbatch_directive),
    }
    defaults = {name: str(value) for name, (value, is_on) in switched.items() if is_on}
    own = {"account": slurm.account, "partition": slurm.partition, "time": slurm.time_limit}
    directives = slurm_options(
        defaults
        | site.default_sbatch_directives
        | {name: value for name, value in own.items() if value}
        | context.spec.sbatch_directives
    )
    return Allocation(
        account=directives.pop("account", site.default_account),
        partition=directives.pop("partition", site.default_partition),
        time_limit_minutes=_minutes(context, directives.pop("time", site.default_time_limit)),
        tasks_per_node=per_node if ENGINES[context.recipe.engine.type].uses_mpi else 1,
        directives=directives,
    )


def slurm_options(written: Mapping[str, str]) -> dict[str, str]:
    """Returns the values as Slurm reads them from an #SBATCH line, without their quotes."""
    options = {}
    for name, value in written.items():
        is_quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        options[name.lstrip("-")] = value[1:-1] if is_quoted else value
    switches = {"true": "", "false": None}
    switched = {name: switches.get(value.lower(), value) for name, value in options.items()}
    return {name: value for name, value in switched.items() if value is not None}


def parse_minutes(text: str) -> int | None:
    """Reads a time in one of Slurm's forms: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    match = re.fullmatch(r"(?:([0-9]{1,4})-)?([0-9]{1,7}(?::[0-9]{1,4}){0,2})", text.strip())
    if match is None:
        return None
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
    return math.ceil(int(match[1] or 0) * 1440 + seconds / 60) or None


def _minutes(context: PlanContext, text: str | None) -> int:
    minutes = DEFAULT_MINUTES if text is None else parse_minutes(text)
    if minutes is None:
        is_directive = "time" in context.spec.sbatch_directives
        raise context.recipe.error(
            f"the time limit `{text}` is not a time in Slurm's notation, such as 90, 8:00:00 or "
            "1-12:00:00.",
            *(("sbatch_directives", "time") if is_directive else ("slurm", "time_limit")),
        )
    return minutes


def mounts(context: PlanContext) -> tuple[Mount, ...]:
    values = {
        "job_id": symbols.JOB_ID,
        "run_name": f"{context.recipe.name}_{symbols.JOB_ID}",
        "head_node_ip": symbols.address(context.placement.head),
        "log_dir": symbols.HOST_LOG_DIR,
        "model_path": context.model_path,
        "container_image": context.image(),
        "gpus_per_node": context.spec.resources.gpus_per_node,
    }
    pairs = list(context.site.default_mounts.items())
    for index, text in enumerate(context.spec.extra_mount):
        host, _, container = text.partition(":")
        if not host or not container:
            raise context.recipe.error(
                f"the mount `{text}` is not HOST:CONTAINER.", "extra_mount", index
            )
        pairs.append((host, container))
    pairs += [(fill(a, values), fill(b, values)) for a, b in context.spec.container_mounts.items()]
    return tuple(
        Mount(host=host, container=re.sub(":r[ow]$", "", target), read_only=target.endswith(":ro"))
        for host, target in pairs
    )
