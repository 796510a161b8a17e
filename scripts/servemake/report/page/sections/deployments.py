"""Builds a card for each deployment: where it ran, how it was set, and how to run it again."""

import shlex
from collections import Counter, defaultdict
from typing import NamedTuple, get_args

from servemake.formats.deployment import Deployment, RoleName
from servemake.formats.keys import without_defaults
from servemake.masking.published import mask
from servemake.metrics.tables import Series
from servemake.metrics.wording import counted, duration
from servemake.report.page.sections.context import PageContext
from servemake.report.page.sections.downloads import Download, downloads_of

_ROLES = get_args(RoleName)
_SIZES = ("concurrency", "requests", "warmup", "seed", "length", "depth")


class Card(NamedTuple):
    series: Series
    nodes: list[list[tuple[str, str, int]]]  # the role, label and GPUs of each part of each node
    facts: dict[str, str]
    distinctions: list[tuple[str, str, str]]  # setting, own value, the most common others
    loads: list[str]
    downloads: list[Download]
    command: str  # for recipes that were launched before their text was stored


def build(study: PageContext) -> list[Card]:
    families: dict[str, list[Deployment]] = defaultdict(list)
    for series in study.series:
        if series.deployment:
            families[series.model_key].append(series.deployment)
    usual = {model: _value_counts(family) for model, family in families.items()}
    return [
        Card(
            series,
            nodes=_nodes(series.deployment) if series.deployment else [],
            facts=_facts(series),
            distinctions=_distinctions(series, usual.get(series.model_key, {})),
            loads=_loads(series),
            downloads=list(downloads_of(series, study)),
            command=_command(series, study.rehearsal),
        )
        for series in sorted(study.series, key=lambda one: (one.model_key, one.name))
    ]


def _nodes(deployment: Deployment) -> list[list[tuple[str, str, int]]]:
    nodes: list[list[tuple[str, str, int]]] = [[] for _ in range(deployment.nodes)]
    for slot in deployment.slots:
        label = f"{slot.role[0].upper()}{slot.worker_index}"
        nodes[slot.node_index].append((slot.role, label, len(slot.gpus) or 1))
    for parts in nodes:
        if (free := deployment.gpus_per_node - sum(gpus for *_, gpus in parts)) > 0:
            parts.append(("free", "" if parts else "no worker", free))
    return nodes


def _facts(series: Series) -> dict[str, str]:
    setup, told, deployment = series.setup, series.provenance, series.deployment
    seconds: dict[str, float] = defaultdict(float)
    for job in series.jobs:
        for phase in job.timeline:
            kind = "queued" if phase.kind == "queue" else "on the nodes"
            seconds[kind] += (phase.end - phase.start).total_seconds()
    times = ", ".join(f"{duration(total)} {kind}" for kind, total in seconds.items())
    unknown = "not recorded" if deployment and not setup.simulated else ""
    facts = {
        "Model": ", ".join(filter(None, (setup.model, setup.precision))),
        "Model revision": told.model_revision or unknown,
        "GPUs": f"{setup.gpus} \N{MULTIPLICATION SIGN} {setup.gpu_type or 'type not stated'}"
        if setup.gpus and series.device == "GPU"
        else "",
        "GPU seen": told.observed_gpu,
        "Workers": deployment
        and ", ".join(
            f"{role.workers} {role.name} of {counted(role.gpus_per_worker, series.device)}"
            for role in deployment.roles
        ),
        "Cluster": series.cluster,
        "Engine": setup.engine,
        "Frontend": deployment and deployment.frontend,
        "Speculation": setup.speculative,
        "Versions": ", ".join(map(" ".join, sorted(told.engine_versions.items()))) or unknown,
        "Image": setup.image,
        "Image digest": told.image_digest or unknown,
        "Faked work": deployment and ", ".join(deployment.faked_work),
        "Accuracy": _accuracy(series),
        "Not checked": "; ".join(dict.fromkeys(t for row in series.rows for t in row.unchecked)),
        "Git commit": told.git_commit or unknown,
        "servemake": told.servemake_version,
        "Imported from": series.imported_from,
        "Measured": series.date,
        "Jobs": f"{len(series.jobs)}: {times}" if times else "",
    }
    return {name: value for name, value in facts.items() if isinstance(value, str) and value}


def _accuracy(series: Series) -> str:
    scored = [grade for grade in series.grades if grade.value is not None]
    if series.faked:
        return "not applicable"
    if scored:
        return "; ".join(f"{grade.task} {grade.value:.3f} ({grade.metric})" for grade in scored)
    return "not applicable" if series.setup.simulated else "not measured"


def _value_counts(family: list[Deployment]) -> dict[str, Counter[str]]:
    names = sorted({name for deployment in family for name in deployment.settings})
    return {
        name: Counter(one.settings.get(name, "unset") for one in family if _applies(name, one))
        for name in names
    }


def _applies(setting: str, deployment: Deployment) -> bool:
    """A setting of a role says nothing about a deployment that lacks the role."""
    first_word = setting.partition(" ")[0]
    return first_word not in _ROLES or any(role.name == first_word for role in deployment.roles)


def _distinctions(series: Series, usual: dict[str, Counter[str]]) -> list[tuple[str, str, str]]:
    """Lists its settings that most of its siblings have otherwise, the rarest first."""
    if series.deployment is None:
        return []
    found = []
    for name, counts in usual.items():
        own = series.deployment.settings.get(name, "unset")
        is_drawn = name.endswith(" placement")
        if counts[own] <= counts.total() / 2 and _applies(name, series.deployment) and not is_drawn:
            others = [value for value, _ in counts.most_common() if value != own]
            found.append(
                (counts[own], name, own, " | ".join(others[:2] + ["…"] * (len(others) > 2)))
            )
    return [entry[1:] for entry in sorted(found)]


def _loads(series: Series) -> list[str]:
    """Describes what was sent, with a line for the loads that differ only in their size."""
    sizes: dict[str, dict[str, list[object]]] = defaultdict(lambda: defaultdict(list))
    for point in series.asked:
        fields = without_defaults(point)
        fields.pop("repeat", None)
        size = {name: fields.pop(name) for name in _SIZES if name in fields}
        words = ", ".join(f"{name} {value}" for name, value in fields.items())
        lists = sizes[f"{point.__struct_config__.tag}: {words}"]
        if not getattr(point, "repeat", 0):
            for name, value in size.items():
                lists[name].append(value)
    return [
        mask(", ".join([words, *(f"{name} {values}" for name, values in lists.items())]))
        for words, lists in sizes.items()
    ]


def _command(series: Series, rehearsal: bool) -> str:
    last = "rehearse=true" if rehearsal else "rerun=*"
    commands = (["snakemake", "--config", f"recipes={one}", last] for one in series.selectors)
    return "\n".join(map(shlex.join, commands))
