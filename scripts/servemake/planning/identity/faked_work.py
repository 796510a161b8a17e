"""Finds the switches that make an engine skip or simulate work."""

import json
from collections.abc import Iterator

from servemake.planning.flags import dashed
from servemake.recipes.arguments import flags_in
from servemake.recipes.recipe import Recipe
from servemake.recipes.yaml.blocks import Key

_VARIABLES = (
    "ENABLE_PERFECT_ROUTER",
    "SGLANG_SIMULATE_ACC_LEN",
    "SGLANG_SIMULATE_ROUND_ROBIN_EXPERTS",
    "SGLANG_SIMULATE_UNIFORM_EXPERTS",
    "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS",
    "VLLM_MOE_ROUTING_SIMULATION_STRATEGY",
)
_OFF = ("", "0", "-1", "false")
_FLAG_VALUES = {
    "speculative-config": '"synthetic"',
    "load-format": "dummy",
    "disaggregation-transfer-backend": "fake",
    "ep-dispatch-algorithm": "fake",
    "kv-transfer-config": "DecodeBenchConnector",
    "connector": "DecodeBenchConnector",
}


def faked_work(recipe: Recipe) -> tuple[str, ...]:
    return tuple(dict.fromkeys(label for label, _ in faking_switches(recipe)))


def faking_switches(recipe: Recipe) -> Iterator[tuple[str, tuple[Key, ...]]]:
    """Returns each switch, with the keys under which it was written."""
    if recipe.engine.type == "mocker":
        yield "mocker engine", ("engine", "type")
    for name, role in recipe.roles.items():
        for variable in _VARIABLES:
            is_global = variable in recipe.spec.environment
            value = (recipe.spec.environment if is_global else role.env).get(variable, "")
            if value.lower() not in _OFF:
                where = ("environment",) if is_global else ("roles", name, "env")
                yield f"{variable}={value}", (*where, variable)
        for key, value in recipe.flags_of(name).items():
            if label := _faking_flag(key, value):
                yield label, ("roles", name, "args", key)
    engine = recipe.engine
    if engine.type == "vllm" and (label := _faking_flag("connector", engine.connector)):
        yield label, ("engine", "connector")
    if engine.type == "command":
        words = engine.command.split() if isinstance(engine.command, str) else engine.command
        labels = (_faking_flag(key, value) for _, key, value in flags_in(words))
        yield from ((label, ("engine", "command")) for label in labels if label)


def _faking_flag(key: str, value: object) -> str | None:
    if key == "faked-work" and value:  # what a script of InferenceX was found to set
        return str(value)
    mark = _FLAG_VALUES.get(dashed(key))
    if mark and mark.lower() in (value if isinstance(value, str) else json.dumps(value)).lower():
        return f"{dashed(key)}: {mark.strip(chr(34))}"
    return None
