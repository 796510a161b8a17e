"""These rules find settings that make a result hard to repeat, or unfit to publish."""

import fnmatch
import functools
import json
import re
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

from servemake.checks.finding import Problem
from servemake.checks.settings import CheckSettings, Incompatibility
from servemake.checks.subjects import Subject
from servemake.cluster.containers.images import is_file_image
from servemake.masking.secrets import PLACEHOLDER
from servemake.planning.fit.memory import OVERRIDE_FLAGS
from servemake.planning.flags import dashed, json_flag
from servemake.planning.identity.faked_work import faking_switches
from servemake.recipes.yaml.blocks import Place, entries
from servemake.recipes.yaml.structs import read_struct

UPSTREAM = {"vllm": "vllm/", "sglang": "lmsysorg/"}

_PINNED_TAG = re.compile(r"\d+\.\d+|(?<!cu)\d{4}|(?<![a-z])(?=[a-f]*\d)[0-9a-f]{7}|^v?\d+$")
_CUTS_WORK = re.compile(r"layer|expert|index|top_?k|skip|heads|(hidden|intermediate)_size|window")
_KEEPS_WORK = re.compile(r"rope|position|max_seq|quant|dtype|architectures|model_type")
_HAS_61_LAYERS = re.compile(r"(?i)(deepseek|ds).?(r1|v3|fp[48])|kimi.?k2")


def registry_image(image: str) -> str | None:
    """Returns an image's name in one spelling, or None for a file or a site's alias."""
    image = image.removeprefix("docker://").replace("#", "/").removeprefix("docker.io/")
    return None if is_file_image(image) or not set(image) & set("/:") else image


def image_floats(image: str, place: Place | None) -> Iterator[Problem]:
    name = registry_image(image)
    if name and "@" not in name:
        tag = name.rpartition("/")[2].partition(":")[2]
        # CUDA's, ROCm's or Ubuntu's version does not pin the engine.
        if not _PINNED_TAG.search(re.sub(r"(cu|cuda|rocm|ubuntu)[\d.]+", "", tag)):
            yield Problem(
                place,
                f"the tag `{tag or 'latest'}` names no version, date or commit, so it can move to "
                "another build. Pin one, or add the digest.",
            )


def image_is_foreign(
    image: str, engine: str, place: Place | None, settings: CheckSettings
) -> Iterator[Problem]:
    name, prefix = registry_image(image), UPSTREAM.get(engine)
    globs = (f"{prefix}*", *settings.upstream_images)
    if name and prefix and not any(fnmatch.fnmatch(name, glob) for glob in globs):
        yield Problem(
            place,
            f"`{image}` is not {engine}'s own image. Use one from {prefix}, or silence this "
            "with the reason why none will do.",
        )


def floating_image(subject: Subject) -> Iterator[Problem]:
    if not subject.is_generated:
        yield from image_floats(subject.image, subject.place("model", "container"))
    dynamo = subject.spec.dynamo
    if dynamo.install and (dynamo.top_of_tree or dynamo.source.top_of_tree):
        keys = ("top_of_tree",) if dynamo.top_of_tree else ("source", "top_of_tree")
        yield Problem(subject.place("dynamo", *keys), "Dynamo's newest commit moves. Pin one.")


def upstream_image(subject: Subject) -> Iterator[Problem]:
    if not subject.is_generated:
        place = subject.place("model", "container")
        yield from image_is_foreign(subject.image, subject.engine, place, subject.settings)


def faked_work(subject: Subject) -> Iterator[Problem]:
    for label, keys in faking_switches(subject.recipe):
        yield Problem(
            subject.place(*keys),
            f"`{label}` fakes part of the work, and the report says so beside the numbers. Remove "
            "it to measure the real thing.",
        )


def model_override(subject: Subject) -> Iterator[Problem]:
    fix = "Remove it: a result must do all of the model's work."
    for name in subject.recipe.roles:
        config = json_flag(subject.recipe.flags_of(name), *OVERRIDE_FLAGS)
        nested = config.get("text_config")
        keys = [*config, *(nested if isinstance(nested, dict) else ())]
        if keys := [str(k) for k in keys if k != "text_config" and not _KEEPS_WORK.search(str(k))]:
            flag = subject.flag(name, *OVERRIDE_FLAGS)
            cutting = list(filter(_CUTS_WORK.search, keys))
            cause = f"`{flag.key}` changes the model's {', '.join(cutting or keys)}."
            yield Problem(flag.place, f"{cause} {fix}", is_certain=bool(cutting))
        layers = subject.variable(name, "TLLM_OVERRIDE_LAYER_NUM")
        is_known = bool(_HAS_61_LAYERS.search(subject.spec.model.path))
        if layers.number and not (is_known and layers.number >= 61):
            cause = f"{layers.key} runs no more than {layers.number} of the model's layers."
            yield Problem(layers.place, f"{cause} {fix}", is_certain=is_known)


def secret(subject: Subject) -> Iterator[Problem]:
    secrets = subject.recipe.secrets
    pending = [subject.recipe.written] if secrets else []
    for block in pending:
        for _, value, place in entries(block):
            if isinstance(value, dict | list):
                pending.append(value)  # type: ignore[arg-type]
            elif any(secrets.get(n, "$")[0] != "$" for n in PLACEHOLDER.findall(str(value))):
                yield Problem(
                    place,
                    "this line holds a credential, which anyone who gets this file can use. "
                    "Remove it and export it where you submit; revoke it if the file was shared.",
                )


def incompatible(subject: Subject) -> Iterator[Problem]:
    for known in (*_built_in(), *subject.settings.incompatibilities):
        if _concerns(known, subject):
            for place in _uses(known, subject):
                cause = f"`{known.setting}` with {subject.image}: {known.reason}"
                yield Problem(place, cause, is_certain=known.severity == "error")


@functools.cache
def _built_in() -> list[Incompatibility]:
    path = Path(str(files("servemake.checks") / "data" / "incompatibilities.yaml"))
    return read_struct(path, list[Incompatibility])


def _concerns(known: Incompatibility, subject: Subject) -> bool:
    is_for_engine = known.engine in (None, subject.engine)
    if not is_for_engine or not fnmatch.fnmatch(subject.image, known.image):
        return False
    if not known.before and not known.since:
        return True
    image = subject.image.rpartition("/")[2]
    # An image that only holds the engine, such as Dynamo's, has versions of its own.
    match = re.search(r"(?:[:-]v|vllm-|sglang-|release:)(\d{1,9}(?:\.\d{1,9})+)", image)
    match = match or (known.image != "*" and re.search(r":(\d{1,9}(?:\.\d{1,9})+)", image)) or None
    if not match:
        return False
    version = _version(match[1])
    is_before = not known.before or version < _version(known.before)
    return is_before and (not known.since or version >= _version(known.since))


def _version(text: str) -> list[int]:
    return [*map(int, text.split(".")), 0, 0, 0][:4]


def _uses(known: Incompatibility, subject: Subject) -> Iterator[Place | None]:
    name, inner = dashed(known.setting), f'"{known.setting}"'
    for key, value, place in (*subject.flags, *subject.variables):
        if dashed(key) == name and value is not None and value is not False:
            if known.value is None or known.value.lower() == str(value).lower():
                yield place
        elif isinstance(value, str | dict):
            yield from [place] * (inner in (value if isinstance(value, str) else json.dumps(value)))
    if name == "read-mode" and subject.recipe.engine.connector == "moriio":  # the planner adds it
        yield subject.place("model", "container")
