"""These rules compare a master config, which labels the results, with the recipes that run."""

from collections import Counter
from collections.abc import Iterator

from servemake.checks.finding import Problem
from servemake.checks.rules import policy
from servemake.checks.rules.siblings import dynamo_pin
from servemake.checks.rules.text import wrong_counts
from servemake.checks.subjects import MasterEntry, Subject
from servemake.formats.deployment import RoleShape
from servemake.planning.flags import joined
from servemake.recipes.catalogs.master_spec import FixedLengths, Run, Workers
from servemake.recipes.yaml.blocks import Place, entries, find_place


def missing_recipe(entry: MasterEntry) -> Iterator[Problem]:
    missing = [(item, item.missing.cause) for item in entry.items if item.missing]
    if len(missing) == len(entry.items) > 1:  # they lie in a checkout that we were not shown
        cause = f"none of the {len(missing)} items of {entry.key} can be checked: {missing[0][1]}"
        yield Problem(_link_place(missing[0][0].run), cause, is_certain=False)
        return
    for item, cause in missing:
        yield Problem(_link_place(item.run), cause, item.is_folder_there)


def image(entry: MasterEntry) -> Iterator[Problem]:
    place, stated = find_place(entry.written, "image"), str(entry.written.get("image"))
    named = [(s, name) for _, s in entry.linked if (name := policy.registry_image(s.image))]
    wanted = (policy.registry_image(stated) or stated).partition("@")[0]
    others = [subject for subject, name in named if name.partition("@")[0] != wanted]
    for subject in others:
        yield Problem(
            subject.place("model", "container"),
            f"the recipe runs `{subject.image}`, but its results are labelled `{stated}` "
            f"({_at(place)}). Use one image in both.",
        )
    if others and len(others) == len(named):
        cause = f"none of the recipes of {entry.key} runs this image, but `{others[0].image}`."
        yield Problem(place, f"{cause} Use one image in both.")


def dynamo(entry: MasterEntry) -> Iterator[Problem]:
    pins = list(dict.fromkeys(pin for _, s in entry.linked if (pin := dynamo_pin(s.recipe))))
    for usual, count in Counter(value for value, _ in pins).most_common(1):
        for value, place in pins:
            if value != usual:
                yield Problem(
                    place,
                    f"Dynamo is pinned to `{value}`, but to `{usual}` in {count} other recipe(s) "
                    f"of {entry.key}. One curve needs one build: use the same pin.",
                )


def workers(entry: MasterEntry) -> Iterator[Problem]:
    for run, subject, name, pool, shape in _pools(entry):
        counts_replicas = (pool.num_worker, pool.tp) == (
            shape.workers * shape.data_parallel,
            shape.tensor_parallel,
        ) and not shape.dp_attention
        if pool.num_worker != shape.workers and not counts_replicas:
            said, fact = f"{pool.num_worker} {name} worker(s)", str(shape.workers)
            yield _differs(run.place_of(name, "num-worker"), said, fact, subject)


def parallel_sizes(entry: MasterEntry) -> Iterator[Problem]:
    for run, subject, name, pool, shape in _pools(entry):
        # Under DP attention, `tp` is written as the worker's GPUs or as those of one replica.
        gpus = pool.gpus_per_worker or pool.tp * pool.pp * pool.pcp_size
        is_dp = shape.data_parallel > 1
        per_replica = is_dp and pool.tp == shape.tensor_parallel and pool.ep >= shape.data_parallel
        if gpus != shape.gpus_per_worker and not per_replica:
            said, fact = f"{gpus} GPUs a {name} worker", str(shape.gpus_per_worker)
            yield _differs(run.place_of(name, "tp"), said, fact, subject)
        if pool.dp_attn != is_dp and shape.gpus_per_worker > 1:
            said = f"{name} `dp-attn: {str(pool.dp_attn).lower()}`"
            fact = f"data-parallel size {shape.data_parallel}"
            yield _differs(run.place_of(name, "dp-attn"), said, fact, subject)
        if pool.ep != shape.expert_parallel:
            said, fact = f"{name} `ep: {pool.ep}`", f"expert-parallel size {shape.expert_parallel}"
            yield _differs(run.place_of(name, "ep"), said, fact, subject, is_certain=False)


def load(entry: MasterEntry) -> Iterator[Problem]:
    for item in entry.items:
        run, loads = item.run, [subject for subject in item.subjects if subject.lengths]
        if not loads or not item.is_linked or not isinstance(run.scenario, FixedLengths):
            continue
        measured = sorted({level for subject in loads for level in subject.recipe.concurrencies})
        if measured != sorted(set(item.concurrencies)):
            place = run.place_of("conc-list" if run.item.conc_list else "conc-end")
            said = f"concurrencies {joined(item.concurrencies, ', ')}"
            yield _differs(place, said, joined(measured, ", "), loads[0])
        for key in ("isl", "osl"):
            stated, actual = getattr(run.scenario, key), getattr(loads[0].spec.benchmark, key)
            if stated != actual:
                place = find_place(run.written_scenario, key)
                yield _differs(place, f"`{key}: {stated}`", str(actual), loads[0])


def speculative(entry: MasterEntry) -> Iterator[Problem]:
    for item in entry.items:
        stated = item.run.item.spec_decoding
        for subject in item.subjects:
            if (stated != "none") != bool(subject.speculative):
                fact = next(iter(subject.speculative.values()), "no speculative flag")
                place = item.run.place_of("spec-decoding")
                yield _differs(place, f"`spec-decoding: {stated}`", fact, subject)
    stated_methods = {item.run.item.spec_decoding for item in entry.items}
    if "mtp" in entry.key.split("-") and stated_methods == {"none"}:
        yield Problem(
            find_place(entry.file.document.data, entry.key),
            f"{entry.key} says MTP, but none of its items has `spec-decoding`. Add it, or rename.",
        )


def comments(entry: MasterEntry) -> Iterator[Problem]:
    above = {p.place_of(len(p.text)).line + 1: p for p in entry.file.paragraphs}
    for item in entry.items:
        if item.run.place and (paragraph := above.get(item.run.place.line)):
            yield from wrong_counts(paragraph, item.subjects)


def floating_image(entry: MasterEntry) -> Iterator[Problem]:
    return policy.image_floats(str(entry.written.get("image")), find_place(entry.written, "image"))


def upstream_image(entry: MasterEntry) -> Iterator[Problem]:
    stated, place = str(entry.written.get("image")), find_place(entry.written, "image")
    for engine in policy.UPSTREAM.keys() & str(entry.written.get("framework")).split("-"):
        yield from policy.image_is_foreign(stated, engine, place, entry.settings)


def _pools(entry: MasterEntry) -> Iterator[tuple[Run, Subject, str, Workers, RoleShape]]:
    """An aggregated recipe is written as a prefill pool, beside a decode pool without workers."""
    for run, subject in entry.linked:
        for role, shape in subject.shapes.items():
            name = ("worker" if run.item.worker else "prefill") if role == "agg" else role
            if run.entry.multinode:
                yield run, subject, name, getattr(run.item, name), shape


def _differs(
    place: Place | None, said: str, fact: str, subject: Subject, *, is_certain: bool = True
) -> Problem:
    cause = f"the item says {said}, but its recipe has {fact} ({subject.recipe.selector})."
    return Problem(place, f"{cause} The recipe is what runs: correct one of them.", is_certain)


def _link_place(run: Run) -> Place | None:
    for name in ("decode", "prefill"):
        for index, text, _ in entries(getattr(run.item, name).additional_settings):
            if text.startswith("CONFIG_FILE="):
                return run.place_of(name, "additional-settings", index)
    return run.place


def _at(place: Place | None) -> str:
    return f"{place.path}:{place.line}" if place else "the master config"
