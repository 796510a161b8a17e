"""Turns a plan into a rehearsal, in which the simulator stands in for engines and containers."""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from servemake.formats.keys import content_key
from servemake.formats.points import Aiperf, Command, Eval, Load, Needle, Point, Profile, Search
from servemake.planning import symbols
from servemake.planning.plan import Plan, Process
from servemake.recipes.schema.site import Site

PYTHON = symbols.symbol("SERVEMAKE_PYTHON")
MOST_ISL, MOST_OSL, MOST_CONCURRENCY = 256, 16, 128
MOST_SEARCHED = 32


def simulate(plan: Plan, site: Site) -> Plan:
    return replace(
        plan,
        deployment=replace(plan.deployment, simulated=True),
        processes=tuple(_stand_in(process, plan, site) for process in plan.processes),
        client=plan.client and replace(plan.client, image=None, prepared=False),
        mounts=(),
        model_stage_dir=None,
        dynamo_install=None,
    )


def shorten(plan: Plan) -> Plan:
    """Points that become alike are rehearsed once."""
    shapes: dict[Point, Point] = {}
    for point in plan.points:
        short = _SHORTENERS[type(point)](point)
        alike = replace(short, seed=0) if short is short.sent_load else short
        shapes.setdefault(alike, short)
    return replace(plan, points=tuple(shapes.values()), client=None, client_serves=False)


def _seed(point: Point) -> int:
    """The seed makes a rehearsal stale after the same edits that make a measurement stale."""
    return int(content_key(point), 16) % 2**31


def _short_command(point: Command) -> Load:
    return Load(isl=MOST_ISL, osl=MOST_OSL, concurrency=4, requests=8, seed=_seed(point))


def _short_search(point: Search) -> Search:
    load = replace(_short_load(point.load, _seed(point.load)), requests=2, warmup=0)
    bounds = {"lowest": 1, "highest": min(point.highest, MOST_SEARCHED)}
    if point.axis == "isl":
        bounds = {"lowest": load.isl, "highest": min(point.highest, MOST_ISL)}
    return replace(point, load=load, min_requests=0, fixed_warmup=0, **bounds)


def _short_profile(point: Profile) -> Profile:
    load = _short_load(point.load, _seed(point))
    return replace(point, load=load, ends_after_s=point.ends_after_s and 1)


_SHORTENERS: dict[type, Callable[[Any], Point]] = {
    Load: lambda point: _short_load(point, _seed(point)),
    Command: _short_command,
    Aiperf: _short_command,
    Needle: lambda point: replace(point, pause_s=0),
    Eval: lambda point: replace(point, rehearsed=True, repeat=0),
    Search: _short_search,
    Profile: _short_profile,
}


def _short_load(point: Load, seed: int) -> Load:
    concurrency = min(point.concurrency, MOST_CONCURRENCY)
    return Load(
        isl=min(point.isl or MOST_ISL, MOST_ISL),
        osl=min(point.osl or MOST_OSL, MOST_OSL),
        concurrency=concurrency,
        requests=2 * concurrency,
        warmup=min(point.warmup, 4),
        range_ratio=point.range_ratio,
        repeat=point.repeat,
        seed=seed,
    )


def _stand_in(process: Process, plan: Plan, site: Site) -> Process:
    # A login node has no MPI plugin or container to take the recipe's step options.
    kept = {k: v for k, v in process.srun_options.items() if not k.startswith(("cont", "no-cont"))}
    kept.pop("mpi", None)
    bare = replace(process, image=None, prepared=False, mpi_nodes=(), srun_options=kept)
    if process.kind in site.rehearse_with_real:
        return bare
    identity = {
        "SERVEMAKE_NODE_IP": symbols.address(process.node_index),
        "SERVEMAKE_KIND": process.kind,
        "SERVEMAKE_ROLE": process.role,
        "SERVEMAKE_PORTS": ",".join(map(str, process.ports)),
        "SERVEMAKE_WORKER_INDEX": str(process.worker_index),
        "SERVEMAKE_NODE_RANK": str(process.node_rank),
        "SERVEMAKE_MODEL_NAME": plan.served_model_name,
    }
    # The recipe's variables are meant for its image; these would reach the simulator's Python.
    env = {k: v for k, v in process.env.items() if k not in ("PATH", "PYTHONHOME", "LD_PRELOAD")}
    return replace(
        bare,
        argv=(PYTHON, "-m", "servemake.simulator", *process.argv),
        env=env | identity,
        preamble="",
        fallbacks=(),
    )
