"""Collects the settings that affect performance, spelt one way. The deployment key hashes them."""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Any

from servemake.formats.deployment import RoleName
from servemake.formats.keys import content_key, without_defaults
from servemake.masking.secrets import PLACEHOLDER
from servemake.planning.context import PlanContext
from servemake.planning.engines import ENGINES
from servemake.planning.flags import Flags, command_words, dashed, joined, without
from servemake.planning.frontends import FRONTENDS
from servemake.planning.frontends.dynamo import dynamo_install
from servemake.planning.frontends.ingress import frontend_listeners
from servemake.planning.placement.allocation import slurm_options
from servemake.planning.placement.gpus import gpus_per_worker
from servemake.planning.placement.ranks import PUBLIC_PORT
from servemake.recipes.secrets import take_secrets

Settings = dict[str, str]

_NUMBER = re.compile(r"-?[0-9]{1,30}(\.[0-9]{0,30})?([eE][-+]?[0-9]{1,2})?")
_BOOKKEEPING = re.compile(
    r"account|partition|time(-min)?|deadline|begin|qos|reservation|nice|priority|dependency|hold"
    r"|comment|job-name|wckey|mail-.*|output|error|open-mode|(no-)?requeue|signal|licenses"
    r"|exclude|nodelist|label|verbose|quiet|unbuffered"
)


def deployment_settings(context: PlanContext) -> Settings:
    spec, placement = context.spec, context.placement
    settings: dict[str, Any] = {
        "cluster": context.site.cluster or None,
        "gpu type": spec.resources.gpu_type.lower(),
        "gpus per node": spec.resources.gpus_per_node,
        "nodes": placement.nodes,
        "model": public_reference(context.model_path),
        "model revision": spec.identity.model.revision,
        "engine": context.recipe.engine.type,
        "setup script": spec.setup_script,
        "site preamble": _preamble(context.site.default_bash_preamble),
        "client node": placement.client,
        "infra node": placement.infra,
    }
    for name in context.recipe.roles:
        settings |= _prefixed(name, _role(context, name))
    settings |= _prefixed("frontend", _frontend(context))
    settings |= _prefixed("env", spec.environment)
    settings |= _prefixed("sbatch", without_bookkeeping(spec.sbatch_directives))
    settings |= _prefixed("srun", without_bookkeeping(spec.srun_options))
    mounted = [text.split(":", 1) for text in spec.extra_mount] + [*spec.container_mounts.items()]
    settings |= {f"mount {target}": public_reference(host) for host, target in mounted}
    for service in spec.services:
        keys = without_defaults(service)
        settings |= dict(_flattened(f"service {keys.pop('name')} ", _service(context, keys)))
    if spec.profiling.type != "none":
        settings |= dict(_flattened("profiling ", without_defaults(spec.profiling)))
    for key in ("enabled", "enable_otel"):
        settings[f"observability {key}"] = getattr(spec.observability, key) or None
    return {
        key: _text(value)
        for key, value in sorted(settings.items())
        if value is not None and not PLACEHOLDER.fullmatch(str(value))
    }


def _preamble(text: str) -> str | None:
    """A preamble may set any variable. Its digest leaves out only comments and secrets."""
    lines = [line for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]
    take_secrets(lines, {})
    return f"#{content_key(lines)[:8]}" if lines else None


def public_reference(reference: str) -> str:
    """A path tells of its cluster and user, so only its last part and a digest are kept."""
    if not reference.startswith(("/", "~", "$")):
        return reference
    path = PurePosixPath(reference)
    return f"{path.name} #{content_key(str(path))[:8]}"


def _role(context: PlanContext, name: RoleName) -> dict[str, Any]:
    role, options = context.recipe.roles[name], context.recipe.engine_of(name)
    engine = ENGINES[options.type]
    ranks = [rank for rank in context.ranks if rank.worker.role == name]
    held = dict.fromkeys(rank.worker for rank in ranks)
    settings: dict[str, Any] = {
        "workers": role.workers,
        "gpus per worker": gpus_per_worker(context.recipe, name),
        "placement": " ".join(f"{joined(w.nodes, '+')}:{joined(w.gpus)}" for w in held),
        "image": _image(context, role.container),
        "extra args": role.extra_args or None,
        "kv events": role.kv_events or None,
    }
    changed = without_defaults(options)
    if options.type == "command":
        changed["command"] = command_words(options.command)
    if changed.pop("set_cuda_visible_devices", None):  # its older name
        changed["set_visible_devices"] = True
    for key in changed.keys() & set(engine.options) - {"health_path", "served_model_name"}:
        is_off = key == "connector" and changed[key] in (None, "null")
        settings[f"engine {key}"] = "none" if is_off else changed[key]
    if engine.uses_mpi:
        settings |= dict(_flattened("", role.args))
    else:
        own = without(role.args, engine.replaced_flags(context, ranks[0]))
        settings |= _flags(engine.spelt_out(own))
    return (
        settings
        | _prefixed("env", role.env)
        | _prefixed("srun", without_bookkeeping(role.srun_options))
    )


def _frontend(context: PlanContext) -> dict[str, Any]:
    frontend, dynamo = context.spec.frontend, context.spec.dynamo
    if context.access == "direct":
        return {"type": "none"}
    listeners = frontend_listeners(context)
    settings: dict[str, Any] = {
        "type": frontend.type,
        "nodes": joined(listener.node_index for listener in listeners),
        "image": _image(context, frontend.container_image),
        "numa bind": frontend.numa_bind or None,
    }
    if listeners[0].port != PUBLIC_PORT:
        header = frontend.nginx_session_affinity and frontend.nginx_session_affinity_header
        settings["nginx"] = _image(context, frontend.nginx_container)
        settings["nginx affinity"] = header or None
        settings["nginx keepalive"] = frontend.nginx_keepalive_timeout
    for key in FRONTENDS[frontend.type].options:
        settings[key] = getattr(frontend, key) or None
    if context.access == "dynamo":
        settings |= {"request plane": dynamo.request_plane, "event plane": dynamo.event_plane}
    if install := dynamo_install(context):
        parts = (install.source, install.reference, install.repository, *install.cargo_patches)
        settings["dynamo"] = " ".join(filter(None, parts))
    elif context.access == "dynamo" and dynamo.source.wheel:  # a setup script is told to install it
        settings["dynamo"] = f"wheel {dynamo.source.wheel}"
    return settings | _flags(frontend.args) | _prefixed("env", frontend.env)


def _service(context: PlanContext, keys: dict[str, Any]) -> dict[str, Any]:
    """The infra node is a setting of its own, so both layouts' ways to ask for it agree."""
    kept = without(keys, ("type", "readiness", "critical", "metrics"))
    if kept.get("placement") == {"node": "dedicated"}:
        del kept["placement"]
    if "container" in kept:
        kept["container"] = _image(context, kept["container"])
    if "external" in kept:
        kept["external"] = True
    return kept


def _image(context: PlanContext, name: str | None) -> str:
    return public_reference(context.image(name) or context.spec.model.container)


def without_bookkeeping(options: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in slurm_options(options).items() if not _BOOKKEEPING.fullmatch(k)}


def _flags(flags: Flags) -> dict[str, Any]:
    given = (key for key in sorted(flags) if flags[key] is not None and flags[key] is not False)
    return {dashed(key): "on" if flags[key] is True else flags[key] for key in given}


def _prefixed(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{prefix} {key}": value for key, value in values.items()}


def _flattened(prefix: str, values: Mapping[Any, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from _flattened(f"{prefix}{key}.", value)
        else:
            yield f"{prefix}{key}", "null" if value is None else value


def _text(value: Any) -> str:
    if isinstance(value, list):
        return " ".join(map(_text, value))
    if isinstance(value, dict | bool):
        return _sorted_json(json.dumps(value))
    return _normalised(str(value))


@functools.lru_cache(maxsize=8192)
def _normalised(text: str) -> str:
    if _NUMBER.fullmatch(text) and not text.isdecimal():
        digits = f"{Decimal(text):f}"
        return digits.rstrip("0").rstrip(".") if "." in digits else digits
    text = PLACEHOLDER.sub("(secret)", text)
    return _sorted_json(text) if text.startswith(("{", "[")) else text


def _sorted_json(text: str) -> str:
    try:
        return json.dumps(json.loads(text), sort_keys=True, ensure_ascii=False)
    except (ValueError, RecursionError):
        return text
