"""Lists what a plan refers to by name. The content behind a name may change between jobs."""

import re

from msgspec import Struct

from servemake.planning.plan import Mount, Plan, Process
from servemake.recipes.schema.endpoint import EndpointSpec

# A server also reads its settings from files. For a harness, such a file is more often its result.
_PATH = r"(?<![\w/.:⟧-])/[\w./+@-]+\.(?:{})(?![\w.])"
_SCRIPT = re.compile(_PATH.format("sh|py"))
_SCRIPT_OR_SETTINGS = re.compile(_PATH.format("sh|py|patch|diff|jinja|json|ya?ml|toml"))


class References(Struct, frozen=True, kw_only=True, omit_defaults=True):
    model: str = ""
    model_revision: str | None = None
    image: str | None = None  # the workers'
    setup_script: str | None = None
    files: tuple[str, ...] = ()  # as the servers see them
    harness_files: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()  # those that run outside any container
    mounts: tuple[Mount, ...] = ()
    remote: EndpointSpec | None = None


def references_of(plan: Plan) -> References:
    if plan.remote:
        return References(remote=plan.remote)
    uncontained = (p.argv[0] for p in plan.processes if not p.image and "⟦" not in p.argv[0])
    return References(
        model=plan.model_path,
        model_revision=plan.deployment.settings.get("model revision"),
        image=next((p.image for p in plan.processes if p.kind == "worker"), None),
        setup_script=plan.setup_script,
        files=_named(_SCRIPT_OR_SETTINGS, plan.processes),
        harness_files=harness_files(plan.client),
        programs=tuple(sorted(set(uncontained))),
        mounts=tuple(mount for mount in plan.mounts if "⟦" not in mount.host),
    )


def harness_files(client: Process | None) -> tuple[str, ...]:
    return _named(_SCRIPT, (client,) if client else ())


def _named(pattern: re.Pattern[str], processes: tuple[Process, ...]) -> tuple[str, ...]:
    words = {word for p in processes for word in (*p.argv, *p.env.values(), p.preamble)}
    return tuple(sorted({path for word in words if "/" in word for path in pattern.findall(word)}))
