"""Reads a recipe's flags in either spelling, and writes them as arguments or as YAML."""

import functools
import json
import shlex
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import yaml

Flags = Mapping[str, Any]
# Each engine's flag for the most requests that it runs at once.
BATCH_LIMITS = {
    "sglang": "max-running-requests",
    "vllm": "max-num-seqs",
    "trtllm": "max-batch-size",
}


@functools.lru_cache(maxsize=4096)
def dashed(key: str) -> str:
    return key.replace("_", "-").removeprefix("--")


def find_key(flags: Flags, *names: str) -> str | None:
    """Returns the key, as written, that sets one of these names. The last on the line counts."""
    for key in _spellings(names):
        if flags.get(key) is not None:
            return key
    return None


@functools.lru_cache(maxsize=4096)
def _spellings(names: tuple[str, ...]) -> list[str]:
    keys = {key for name in names for key in (name, name.replace("-", "_"))}
    return sorted(keys | {f"--{key}" for key in keys}, reverse=True)


def flag(flags: Flags, *names: str) -> Any:
    key = find_key(flags, *names)
    return None if key is None else flags[key]


def size(flags: Flags, *names: str) -> int:
    """Returns a parallel size, or 1 if absent. The planner has checked that it is a number."""
    return int(flag(flags, *names) or 1)


def is_on(flags: Flags, *names: str) -> bool:
    return str(flag(flags, *names)).lower() == "true"


def json_flag(flags: Flags, *names: str) -> dict[str, Any]:
    value = flag(flags, *names)
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def without(flags: Flags, names: Iterable[str]) -> dict[str, Any]:
    dropped = set(names)
    return {key: value for key, value in flags.items() if dashed(key) not in dropped}


def engine_arguments(flags: Flags) -> list[str]:
    return [word for key in sorted(flags) for word in _words(dashed(key), flags[key])]


def frontend_arguments(flags: Flags) -> list[str]:
    """Unlike an engine's flags, a frontend's keep their order and spelling."""
    return [word for key, value in flags.items() for word in _words(key.removeprefix("--"), value)]


def dump_yaml(flags: Flags) -> str:
    plain = msgspec.to_builtins(flags)
    return yaml.dump(plain, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)


def command_words(command: list[str] | str) -> list[str]:
    return shlex.split(command) if isinstance(command, str) else list(command)


def joined(values: Iterable[object], separator: str = ",") -> str:
    return separator.join(map(str, values))


def _words(name: str, value: Any) -> list[str]:
    if value is None or value is False:
        return []
    values = [] if value is True else value if isinstance(value, list) else [value]
    return [f"--{name}", *(json.dumps(v) if isinstance(v, dict) else str(v) for v in values)]
