"""Completes an item's `srt-recipe`, which holds only the engine's settings, from the item."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from servemake.errors import InputError, Skipped
from servemake.recipes.catalogs.master_spec import FixedLengths, Run, Workers
from servemake.recipes.recipe import UnusedKey
from servemake.recipes.variants import RawVariant
from servemake.recipes.yaml.blocks import Block, entries, find_value, located, merge

_CLIENT_SCRIPT = "srt_fixed_sequence.sh"
_FABRIC_PREFIX = "@fabric."
_FABRIC = {"socket-ifname": "{interface}"} | dict.fromkeys(
    ("ib-devices", "nccl-ib-hca", "mooncake-devices"), "{rdma_devices}"
)


def bind(
    run: Run, variants: list[RawVariant], unused: list[UnusedKey]
) -> Iterator[tuple[str | None, Block]]:
    """Returns complete recipes, and adds to `unused` what only InferenceX's clusters can fill."""
    for variant, levels in _served(run, variants):
        data = _with_fabric(variant.data, unused)
        data = merge(located(_given_by(run), run.place), data, null_deletes=False)
        data["benchmark"] = _benchmark(run, data, levels)
        yield variant.name, data


def _given_by(run: Run) -> dict[str, Any]:
    entry, item = run.entry, run.item
    pools: dict[str, Workers] = {"prefill": item.prefill, "decode": item.decode}
    if not item.decode.num_worker:
        pools = {"agg": item.worker or (item.prefill if entry.multinode else item)}
    return {
        "schema": 2,
        "name": run.key,
        "model": {"path": entry.model, "container": entry.image, "precision": entry.precision},
        "roles": {
            name: {"workers": pool.num_worker}
            | ({"gpus": pool.gpus_per_worker} if pool.gpus_per_worker else {})
            for name, pool in pools.items()
        },
    }


def _benchmark(run: Run, data: Block, levels: list[int]) -> Block:
    """InferenceX's script for fixed lengths sends the load of sa-bench."""
    written = data.child("benchmark")
    if "type" in written and _CLIENT_SCRIPT not in str(written.get("command")):
        return written
    if not isinstance(run.scenario, FixedLengths):
        raise Skipped("its trace replay is set up by InferenceX's launcher.")
    env = written.child("env")
    by_default = run.entry.multinode or run.item.spec_decoding != "none"
    load = {
        "type": "sa-bench",
        "isl": run.scenario.isl,
        "osl": run.scenario.osl,
        "concurrencies": levels,
        "random_range_ratio": env.get("RANDOM_RANGE_RATIO", 0.8),
        "use_chat_template": env.get("USE_CHAT_TEMPLATE", by_default),
        "chat_endpoint": env.get("CLIENT_BACKEND") == "openai-chat",
    }
    return merge(written, located(load | {"command": None, "env": None}, run.place))


def _served(run: Run, variants: list[RawVariant]) -> list[tuple[RawVariant, list[int]]]:
    """On one node, each concurrency has the one variant that fits it and the item's sizes."""
    if run.entry.multinode:
        return [(variant, list(run.concurrencies)) for variant in variants]
    if not isinstance(run.scenario, FixedLengths):
        raise Skipped("its trace replay is set up by InferenceX's launcher.")
    fitting = [variant for variant in variants if _fits(run, variant.data)]
    levels = defaultdict(list)
    for level in run.concurrencies:
        found = [
            index
            for index, variant in enumerate(fitting)
            if str(find_value(variant.data, "benchmark", "env", "CONC") or level) == str(level)
        ]
        if len(found) != 1:
            raise InputError(
                f"{len(found)} variants of {run.item.srt_recipe} fit the item's sizes and "
                f"concurrency {level}, but exactly one must."
            )
        levels[found[0]].append(level)
    return [(fitting[index], served) for index, served in levels.items()]


def _fits(run: Run, data: Block) -> bool:
    args = find_value(data, "roles", "agg", "args")
    args = args if isinstance(args, dict) else {}
    flags = {str(key).replace("_", "-"): value for key, value in args.items()}

    def size(*names: str) -> int:
        text = next((str(flags[name]) for name in names if name in flags), "1")
        return int(text) if text.isdecimal() and len(text) < 6 else 0

    item, tensor = run.item, size("tensor-parallel-size", "tp-size")
    speculates = any(name.startswith("speculative-") and flags[name] for name in flags)
    if speculates and item.spec_decoding == "none":
        return False
    if "vllm" in run.entry.framework:
        replicas, is_wide = size("data-parallel-size"), bool(flags.get("enable-expert-parallel"))
        return (tensor * replicas, replicas > 1, is_wide) == (item.tp, item.dp_attn, item.ep > 1)
    expert = size("expert-parallel-size", "ep-size", "moe-expert-parallel-size")
    attention = bool(flags.get("enable-dp-attention") or flags.get("enable-attention-dp"))
    return (tensor, attention, expert) == (item.tp, item.dp_attn, item.ep)


def _with_fabric(block: Block, unused: list[UnusedKey]) -> Block:
    result = Block()
    for key, value, place in entries(block):
        if isinstance(value, Block):
            result.put(key, _with_fabric(value, unused), place)
        elif not (isinstance(value, str) and value.startswith(_FABRIC_PREFIX)):
            result.put(key, value, place)
        elif known := _FABRIC.get(value.removeprefix(_FABRIC_PREFIX)):
            result.put(key, known, place and place._replace(text=None))
        else:
            reason = "it belongs to the fabric, so export it in the site's `default_bash_preamble`"
            unused.append(UnusedKey(str(key), reason, place))
    return result
