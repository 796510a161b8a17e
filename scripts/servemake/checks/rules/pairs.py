"""These rules compare prefill with decode. Either may be wrong, so both lines are named."""

import json
import re
from collections.abc import Callable, Iterator

from servemake.checks.finding import Problem
from servemake.checks.subjects import Setting, Subject
from servemake.formats.deployment import RoleName
from servemake.planning.engines.vllm_connectors import connector_of
from servemake.planning.flags import json_flag
from servemake.planning.identity.faked_work import faked_work

ROLES: tuple[RoleName, ...] = ("prefill", "decode")

_SAME_TYPE = {"fp8_e4m3": "fp8", "bfloat16": "bf16", "float16": "fp16"}
_TRANSPORTS = re.compile(r"nixl|mooncake(?!store)|moriio|p2pnccl")


def kv_type(subject: Subject) -> Iterator[Problem]:
    pair = _pair(subject, "kv-cache-dtype", "kv-cache-config.dtype")
    yield from _differ(pair, "KV type", lambda text: _SAME_TYPE.get(text, text))


def block_size(subject: Subject) -> Iterator[Problem]:
    pair = _pair(subject, "page-size", "block-size", "kv-cache-config.tokens_per_block")
    for problem in _differ(pair, "KV block size"):
        # Some of vLLM's connectors convert between block sizes.
        yield problem._replace(is_certain=False) if subject.engine == "vllm" else problem


def model(subject: Subject) -> Iterator[Problem]:
    for name in ("served-model-name", "model", "model-path", "revision", "quantization"):
        pair = _pair(subject, name)
        if all(setting.value is not None for setting in pair):
            is_used = name in ("model", "revision") or subject.engine == "vllm"
            for problem in _differ(pair, f"`{name}`", lambda text: text.rstrip("/")):
                yield problem._replace(is_certain=is_used and name != "quantization")


def connector(subject: Subject) -> Iterator[Problem]:
    if subject.engine == "sglang":
        pair = _pair(subject, "disaggregation-transfer-backend")
        yield from _differ([s._replace(value=s.value or "mooncake") for s in pair], "connector")
    elif subject.engine == "trtllm":
        pair = _pair(subject, "cache-transceiver-config.backend")
        is_default = any(str(setting.value).lower() == "default" for setting in pair)
        for problem in _differ(pair, "connector"):
            yield problem._replace(is_certain=problem.is_certain and not is_default)
    elif subject.engine == "vllm":
        pair = [_vllm_connector(subject, role) for role in ROLES]
        first, second = (set(_TRANSPORTS.findall(str(side.value).lower())) for side in pair)
        if (first or second) and not first & second:
            yield from _differ(pair, "connector")


def wrong_role(subject: Subject) -> Iterator[Problem]:
    for role, opposite in zip(ROLES, ("kv_consumer", "kv_producer"), strict=True):
        mode = subject.flag(role, "disaggregation-mode")
        if mode.value and str(mode.value) != role:
            fix = f"Write `{role}`, or remove it: the planner sets it."
            yield Problem(mode.place, f"{role} workers would start as `{mode.value}`. {fix}")
        config = json_flag(subject.recipe.flags_of(role), "kv-transfer-config")
        if config.get("kv_role") == opposite:
            yield Problem(
                subject.flag(role, "kv-transfer-config").place,
                f"{role} cannot be the `{opposite}`: prefill produces the KV cache and decode "
                "consumes it. Swap the roles, or use `kv_both`.",
            )


def missing_role(subject: Subject) -> Iterator[Problem]:
    """Decode alone can be measured on purpose, with a transfer that is faked."""
    [role] = subject.recipe.roles
    if role == "prefill" or (role == "decode" and not faked_work(subject.recipe)):
        yield Problem(
            subject.place("roles", role, "workers"),
            f"there are only {role} workers. Add the other role, or call them `agg`.",
            is_certain=role == "prefill",
        )


def _vllm_connector(subject: Subject, role: RoleName) -> Setting:
    written = subject.flag(role, "kv-transfer-config", "connector")
    config = json_flag(subject.recipe.flags_of(role), "kv-transfer-config")
    if not config:
        is_malformed = written.key != "connector" and written.value is not None
        every = "nixl mooncake moriio p2pnccl"  # the rule for JSON reports it
        return written._replace(value=every if is_malformed else connector_of(subject.recipe, role))
    names = re.findall(r'"kv_connector": "(\w+)"', json.dumps(config))
    return written._replace(value="+".join(names))


def _pair(subject: Subject, *names: str) -> list[Setting]:
    return [subject.flag(role, *names) for role in ROLES]


def _differ(pair: list[Setting], what: str, plain: Callable[[str], str] = str) -> Iterator[Problem]:
    values = [plain(str(setting.value or "auto").lower()) for setting in pair]
    if values[0] == values[1]:
        return
    first, second = (f"`{s.value}`" if s.value else "the default" for s in pair)
    message = f"prefill and decode differ in {what}: {first} and {second}. Give both the same."
    for setting in pair:
        if setting.value:  # a default may turn out to be the other's value
            yield Problem(setting.place, message, is_certain="auto" not in values)
