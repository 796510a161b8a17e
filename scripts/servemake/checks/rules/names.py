"""These rules compare a recipe's name, file name and folders with its content."""

import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from servemake.checks.finding import Problem
from servemake.checks.subjects import Subject
from servemake.formats.deployment import RoleName
from servemake.recipes.yaml.blocks import Place

GPU = r"(?<![a-z0-9])(gb[23]00|gh200|b[123]00|h[12]00|a100|mi3\d\d)x?(?![a-z0-9])"

_PRECISION = r"(?<![a-z0-9])(?:nv|mx)?(fp4|fp8|bf16|fp16|int4|int8)(?![a-z0-9]|[-_]?kv)"
_SIZE = r"[-_]?(dep|tep|tp)(\d{1,3})"
_COUNTS = r"(?<![a-z0-9.])(\d{1,3})p(\d{1,3})d(?![a-z0-9])"
_ROLE_SIZES: tuple[tuple[str, RoleName], ...] = (
    (rf"{_COUNTS}{_SIZE}[-_]?(?:to-)?(?:dep|tep|tp)\d+(?![a-z0-9])", "prefill"),
    (rf"{_COUNTS}-(?:dep|tep|tp)\d+(?:-to)?{_SIZE}(?![a-z0-9])", "decode"),
    (rf"ctx\d+{_SIZE}(?![a-z0-9])", "prefill"),
    (rf"gen\d+{_SIZE}(?![a-z0-9])", "decode"),
    (rf"(?<![a-z])agg(?:-[a-z]+\d00)?{_SIZE}(?![a-z0-9])", "agg"),
)
# A tuning's winner is named RECIPE_CANDIDATE, and only the second part tells its layout.
_BEFORE_CANDIDATE = re.compile(r"^.*_(?=(\d+p\d+d-|agg-(\d+x)?)(dep|tep|tp|gpus)\d)")
_LABEL_FOLDER = re.compile(rf"(?:[-_]|{GPU}|{_PRECISION}|mtp|stp|\d+k\d+k)+|[\w.-]+-(nv)?fp[48]")


class Claim(NamedTuple):
    words: str
    holds: bool
    fact: str
    place: Place | None  # of the content


_Claims = Callable[[str, Subject], Iterator[Claim]]


def topology(subject: Subject) -> Iterator[Problem]:
    if not subject.spec.tune:  # a candidate keeps the name of the recipe that it was made from
        yield from _contradicted(subject, _workers)
        yield from _contradicted(subject, _sizes)


def precision(subject: Subject) -> Iterator[Problem]:
    problems = list(_contradicted(subject, _precision))
    yield from problems
    model = f"{Path(subject.spec.model.path).name} {subject.spec.identity.model.repo or ''}"
    flags = " ".join(str(subject.flag(role, "quantization").value) for role in subject.recipe.roles)
    for source, text in () if problems else (("the model", model), ("`quantization`", flags)):
        for claim in _precision(text.lower(), subject):
            if not claim.holds:
                yield _problem(source, claim, claim.place)


def gpu_type(subject: Subject) -> Iterator[Problem]:
    return _contradicted(subject, _gpu)


def speculative(subject: Subject) -> Iterator[Problem]:
    return _contradicted(subject, _speculative)


def lengths(subject: Subject) -> Iterator[Problem]:
    return _contradicted(subject, _lengths)


def _contradicted(subject: Subject, claims_of: _Claims) -> Iterator[Problem]:
    """Reports a wrong name at the name and at the content, unless the path tells which is wrong."""
    if subject.is_generated:
        return
    named = list(claims_of(subject.recipe.name.lower(), subject))
    labels = _path_labels(subject.recipe.path.absolute(), bool(subject.recipe.variant))
    by_path = ((text, list(claims_of(text.lower(), subject))) for text in labels)
    label, claims = next((found for found in by_path if found[1]), ("", []))
    for claim in claims:
        if not claim.holds:
            yield _problem(f"the path (`{label}`)", claim, claim.place)
    for claim in named:
        if not claim.holds and claim not in claims:
            yield _problem("the name", claim, subject.place("name"))
            if not claims:
                yield _problem("the name", claim, claim.place)


def _problem(source: str, claim: Claim, place: Place | None) -> Problem:
    return Problem(place, f"{source} says {claim.words}, but {claim.fact}. Correct one of them.")


@functools.lru_cache(maxsize=16)
def _path_labels(path: Path, has_variants: bool) -> list[str]:
    """Returns the file's name, then the folders that are only labels, such as b300-fp8."""
    folders = [name for name in path.parts[-2:-7:-1] if _LABEL_FOLDER.fullmatch(name.lower())]
    return folders if has_variants else [path.stem, *folders]


def _workers(text: str, subject: Subject) -> Iterator[Claim]:
    text = _BEFORE_CANDIDATE.sub("", text)
    match = re.search(_COUNTS, text) or re.search(r"ctx(\d{1,3})(?!\d).*gen(\d{1,3})(?!\d)", text)
    if not match:
        return
    roles, said = subject.recipe.roles, [int(match[1]), int(match[2])]
    if "prefill" not in roles or "decode" not in roles:
        yield Claim(f"{said[0]}p{said[1]}d", False, "it is aggregated", subject.place("roles"))
        return
    # Some names count the nodes of workers that span several.
    counts_nodes = said == [role.nodes for role in roles.values()] and all(
        count >= role.workers for role, count in zip(roles.values(), said, strict=True)
    )
    for (name, role), count in zip(roles.items(), said, strict=True):
        holds = counts_nodes or count == role.workers
        place = subject.place("roles", name, "workers")
        yield Claim(f"{count} {name} worker(s)", holds, f"there are {role.workers}", place)


def _sizes(text: str, subject: Subject) -> Iterator[Claim]:
    text = _BEFORE_CANDIDATE.sub("", text)
    for pattern, name in _ROLE_SIZES:
        if (shape := subject.shapes.get(name)) and (match := re.search(pattern, text)):
            kind, size = match.groups()[-2], int(match.groups()[-1])
            sizes = (shape.gpus_per_worker, shape.tensor_parallel, shape.data_parallel)
            holds = size in sizes and (kind != "dep" or shape.data_parallel > 1 or size == 1)
            fact = f"it has tensor-parallel size {sizes[1]} and data-parallel size {sizes[2]}"
            keys = ("enable-attention-dp", "data-parallel-size", "dp-size") if size in sizes else ()
            place = subject.flag(name, *keys, "tensor-parallel-size", "tp-size").place
            yield Claim(f"{kind}{size} for {name}", holds, fact, place)


def _label(pattern: str, text: str, actual: str, key: str, place: Place | None) -> Iterator[Claim]:
    said, own = re.findall(pattern, text), re.findall(pattern, actual.lower())
    if said and own:
        yield Claim(said[0], own[0] in said, f"`{key}` is {actual}", place)


def _precision(text: str, subject: Subject) -> Iterator[Claim]:
    actual, place = subject.spec.model.precision, subject.place("model", "precision")
    return _label(_PRECISION, text, actual, "precision", place)


def _gpu(text: str, subject: Subject) -> Iterator[Claim]:
    actual, place = subject.spec.resources.gpu_type, subject.place("resources", "gpu_type")
    return _label(GPU, text, actual, "gpu_type", place)


def _speculative(text: str, subject: Subject) -> Iterator[Claim]:
    methods, place = list(subject.speculative.values()), subject.speculative_place
    fact = f"it speculates ({methods[-1]})" if methods else "no flag turns on speculative decoding"
    if match := re.search(r"(?<![a-z])(stp|no[-_]?(mtp|spec)|non-mtp|mtp0)(?![a-z0-9])", text):
        yield Claim(match[0], not methods, fact, place)
    elif match := re.search(r"(?<![a-z])(mtp(\d?)|eagle3?|nextn)(?![a-z0-9])", text):
        steps = re.findall(r" x(\d+)", methods[-1]) if methods and match[2] else []
        yield Claim(match[0], bool(methods) and steps in ([], [match[2]]), fact, place)


def _lengths(text: str, subject: Subject) -> Iterator[Claim]:
    match = re.search(r"(?<![a-z0-9])(\d{1,4})k(\d{1,4})k(?![a-z0-9])", text)
    if match and subject.lengths and len(subject.spec.benchmark.input_lengths) == 1:
        for key, said, actual in zip(("isl", "osl"), match.groups(), subject.lengths, strict=True):
            holds = abs(actual - 1024 * int(said)) <= 0.1 * actual
            yield Claim(match[0], holds, f"`{key}` is {actual}", subject.place("benchmark", key))
