"""Finds the flags among the words of a command line, such as a role's `extra_args`."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from servemake.recipes.yaml.blocks import Block, located, merge, place_in

FLAG = re.compile(r"--|-[A-Za-z]")

_SIZES = {"tp": "tensor", "pp": "pipeline", "dp": "data", "ep": "expert"}
_SHORT = {
    f"{short}{end}": f"{kind}-parallel-size"
    for short, kind in _SIZES.items()
    for end in ("", "-size")
}
_LONG_NAMES = {
    "sglang": _SHORT,
    "vllm": _SHORT
    | {
        "ep": "enable-expert-parallel",
        "dcp": "decode-context-parallel-size",
        "pcp": "prefill-context-parallel-size",
    },
    "trtllm": _SHORT
    | dict.fromkeys(("ep-size", "expert-parallel-size"), "moe-expert-parallel-size")
    | {"cp-size": "context-parallel-size"},
}


def flags_in(words: Sequence[str]) -> Iterator[tuple[int, str, Any]]:
    """Gives each flag's position, name and value, which is True, text or a list as in `args`."""
    starts = [index for index, word in enumerate(words) if FLAG.match(word)]
    for start, stop in zip(starts, [*starts[1:], len(words)], strict=False):
        name, *values = *words[start].lstrip("-").split("=", 1), *words[start + 1 : stop]
        yield start, name, values if len(values) > 1 else values[0] if values else True


@functools.lru_cache(maxsize=4096)
def long_name(engine: str, key: str) -> str:
    name = key.lstrip("-").replace("_", "-")
    return _LONG_NAMES.get(engine, {}).get(name, name)


def with_extra_args(engine: str, args: Block, words: list[str]) -> Block:
    """Returns all of an engine's flags. The extra words come last on its command line, and win."""
    flags = merge(args, {})
    for index, written, value in flags_in(words):
        (outer, *inner), place = written.split("."), place_in(words, index)
        name = long_name(engine, outer)
        for key in reversed(inner):  # vLLM's way to set one key of a flag's JSON
            value = {key: value}
        for key, earlier in list(flags.items()):
            if long_name(engine, key) in (name, name.removeprefix("no-")):
                del flags[key]
                value = merge(earlier, value) if inner and isinstance(earlier, dict) else value
        flags.put(name, located(value, place), place)
    return flags
