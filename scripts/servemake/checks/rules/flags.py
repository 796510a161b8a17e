"""These rules check single flags and variables."""

import json
import re
from collections import Counter
from collections.abc import Iterator

from servemake.checks.finding import Problem
from servemake.checks.spelling import is_known, meant
from servemake.checks.subjects import Setting, Subject
from servemake.formats.deployment import RoleName
from servemake.planning.engines import ENGINES
from servemake.planning.flags import dashed, find_key
from servemake.planning.frontends.ingress import frontend_listeners
from servemake.planning.placeholders import EVERYWHERE
from servemake.planning.placement.allocation import slurm_options
from servemake.planning.unused_keys import unused_keys
from servemake.recipes.arguments import long_name
from servemake.recipes.yaml.blocks import Place, entries

_JSON_FLAG = re.compile(r".*-config|hf-overrides|.*-override-args|.*-kwargs")
_SWITCH = re.compile(r"(enable|disable|no|enforce|trust)-")
_NUMBERS = re.compile(r"[0-9]+( +[0-9]+)+")
_TRUTHS = ("true", "false", "yes", "no", "on", "off", "1", "0")
_PLACEHOLDER = re.compile(r"(?<![$%q])\{([a-z_]+)\}")
_EVERYWHERE = set(EVERYWHERE)
_IN_VARIABLES = _EVERYWHERE | {"node", "node_ip", "node_id"}
_HAPPENS_ANYWAY = {
    "model-path: /model",
    "enable_config_dump: true",
    "data-parallel-hybrid-lb: true",
}
_FRACTIONS = (
    "mem-fraction-static",
    "gpu-memory-utilization",
    "kv-cache-config.free_gpu_memory_fraction",
)


def malformed_json(subject: Subject) -> Iterator[Problem]:
    for key, value, place in subject.flags:
        if not isinstance(value, str) or re.match(r"\{[\w:]+\}", value):
            continue
        if value.lstrip().startswith("{") or ('":' in value and _JSON_FLAG.fullmatch(dashed(key))):
            try:
                json.loads(value)
            except (ValueError, RecursionError) as error:
                fix = "Correct it, or write it as a YAML mapping."
                yield Problem(place, f"`{key}` is not valid JSON: {error}. {fix}")


def misspelt_flag(subject: Subject) -> Iterator[Problem]:
    written = [(subject.engine, s) for role in subject.recipe.roles for s in _keys(subject, role)]
    written += [("variables", variable) for variable in subject.variables]
    for name in subject.spec.benchmark.env:
        written.append(("variables", Setting(name, None, subject.place("benchmark", "env", name))))
    if subject.spec.frontend.args:
        keys, kind = subject.spec.frontend.args, "frontends"
        written += [(kind, Setting(k, None, subject.place("frontend", "args", k))) for k in keys]
    for vocabulary, (key, _, place) in written:
        if (known := meant(vocabulary, key)) and key not in subject.settings.known_flags:
            yield Problem(place, f"`{key}` looks misspelt. Did you mean `{known}`?")


def two_spellings(subject: Subject) -> Iterator[Problem]:
    for name, role in subject.recipe.roles.items():
        seen: dict[str, str] = {}
        for key, value in role.args.items():
            first = key if value is None else seen.setdefault(long_name(subject.engine, key), key)
            if first != key and str(role.args[first]) != str(value):
                yield Problem(
                    subject.place("roles", name, "args", key),
                    f"`{key}` and `{first}` are one flag with two values. Remove one.",
                )
        told = subject.recipe.flags_of(name)
        for key, value in role.args.items() if role.extra_args else ():
            later = told.get(key, told.get(long_name(subject.engine, key), False))
            if value is not None and str(later) != str(value):
                yield Problem(
                    subject.place("roles", name, "extra_args"),
                    f"`{key}` is set in `args` too, to another value. Remove one.",
                    is_certain=False,
                )


def flag_form(subject: Subject) -> Iterator[Problem]:
    for name, role in subject.recipe.roles.items():
        for index, word in enumerate(role.extra_args):
            if re.match(r"--?[A-Za-z][\w.-]*\s", word):
                cause = "the engine would get this as one word."
                place = subject.place("roles", name, "extra_args", index)
                yield Problem(place, f"{cause} Give each flag and value a list item of its own.")
        for key, value in role.args.items():
            if cause := _wrong_form(subject.engine, key, value):
                place = subject.place("roles", name, "args", key)
                yield Problem(place, cause, is_certain=is_known(subject.engine, key))


def _wrong_form(engine: str, key: str, value: object) -> str:
    if engine == "trtllm" and "-" in key:
        right = dashed(key).replace("-", "_")
        return f"TensorRT-LLM reads these keys as YAML, and knows no `{key}`. Write `{right}`."
    if engine not in ("sglang", "vllm") or isinstance(value, bool):
        return ""
    if _SWITCH.match(dashed(key)) and str(value).lower() in _TRUTHS:
        return f"the engine would get `--{dashed(key)} {value}`. Write true or false, unquoted."
    if isinstance(value, str) and _NUMBERS.fullmatch(value):
        return f"`{key}` would get its numbers as one word. Write them as a list."
    return ""


def launch_flag(subject: Subject) -> Iterator[Problem]:
    assert subject.context
    context, fix = subject.context, "Remove it: the planner sets it."
    for rank in context.ranks if subject.engine in ("sglang", "vllm") else ():
        role, held = rank.worker.role, rank.worker.nodes
        for name, planned in (("nnodes", len(held)), ("node-rank", held.index(rank.node))):
            key, value, place = subject.flag(role, name)
            is_wrong = value is not None and str(value) != str(planned)
            if is_wrong and name not in ENGINES[subject.engine].replaced_flags(context, rank):
                cause = f"`{key}: {value}` goes to every node, but a {role} worker has {len(held)}"
                yield Problem(place, f"{cause}, and would not start. {fix}")
    nodes = str(context.placement.nodes)
    if (asked := slurm_options(subject.spec.sbatch_directives).get("nodes", nodes)) != nodes:
        cause = f"Slurm would be asked for {asked} node(s), but the job has {nodes}."
        yield Problem(subject.place("sbatch_directives", "nodes"), f"{cause} {fix}")
    if port_key := find_key(args := subject.spec.frontend.args, "port", "http-port"):
        for listener in frontend_listeners(context)[:1]:
            if str(args[port_key]) != str(listener.port):
                cause = f"requests go to port {listener.port}, not to {args[port_key]}."
                yield Problem(subject.place("frontend", "args", port_key), f"{cause} {fix}")


def flag_range(subject: Subject) -> Iterator[Problem]:
    for role in subject.recipe.roles:
        key, value, place = subject.flag(role, *_FRACTIONS)
        if re.fullmatch(r"-?\d+\.?\d*", str(value)) and not 0 < float(value) <= 1:
            yield Problem(place, f"`{key}` is a share of memory. Use 0 to 1, not {value}.")
    for setting in subject.flags:
        if setting.key.endswith(("-port", "_port")) and (setting.number or 0) > 65535:
            yield Problem(setting.place, f"`{setting.key}` is no port. Use one up to 65535.")


def bootstrap_port(subject: Subject) -> Iterator[Problem]:
    assert subject.context
    own = subject.flag("prefill", "disaggregation-bootstrap-port")
    if subject.engine != "sglang" or not own.number:
        return
    leaders, fix = subject.context.serving("prefill"), "Remove it: the planner gives each its own."
    told = [rank.bootstrap_port for rank in leaders if rank.bootstrap_port != own.number]
    if subject.spec.frontend.type == "sglang-router" and told:
        cause = f"prefill would listen on port {own.number}, but the router is told {told[0]}."
        yield Problem(own.place, f"{cause} {fix}")
    elif max(Counter(rank.node for rank in leaders).values()) > 1:
        cause = f"prefill workers that share a node would all listen on port {own.number}."
        yield Problem(own.place, f"{cause} {fix}")


def unfilled_placeholder(subject: Subject) -> Iterator[Problem]:
    flags = [] if subject.engine == "command" else subject.flags
    for settings, known in ((flags, _EVERYWHERE), (subject.variables, _IN_VARIABLES)):
        for key, value, place in settings:
            if isinstance(value, str) and "{" in value:
                for name in set(_PLACEHOLDER.findall(value)) - known:
                    yield Problem(
                        place,
                        f"nothing fills `{{{name}}}` in `{key}`, so every run gets it as written. "
                        f"Remove it, or use one of {', '.join(sorted(known))}.",
                    )


def no_effect(subject: Subject) -> Iterator[Problem]:
    assert subject.context
    for key, reason, place in unused_keys(subject.context):
        # A record of versions, or a request for what happens anyway, misleads nobody.
        written = f"{key.rpartition('.')[2]}: {place and place.text}".lower().rstrip("/")
        is_uninstalled = key == "dynamo" and not subject.spec.dynamo.install
        if not (key.startswith("identity.") or written in _HAPPENS_ANYWAY or is_uninstalled):
            yield Problem(place, f"`{key}` has no effect: {reason}. Do not rely on it.")


def _keys(subject: Subject, role: RoleName) -> Iterator[Setting]:
    """Yields a role's flags, with the nested keys of TensorRT-LLM."""
    pending: list[tuple[object, Place | None]]
    pending = [(subject.recipe.flags_of(role), None)]
    for block, around in pending:
        for key, value, place in entries(block):
            yield Setting(str(key), value, place or around)
            if subject.engine == "trtllm" and isinstance(value, dict):
                pending.append((value, place))
