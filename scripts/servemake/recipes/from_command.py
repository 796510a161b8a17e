"""Drafts a recipe from the command line with which someone starts vLLM or SGLang by hand."""

import math
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from servemake.errors import InputError
from servemake.masking.secrets import hide_secrets, is_secret_name
from servemake.recipes.arguments import FLAG, flags_in, long_name
from servemake.recipes.paths import with_home

_STARTS = {
    ("vllm", "serve"): "vllm",
    ("-m", "vllm.entrypoints.openai.api_server"): "vllm",
    ("-m", "sglang.launch_server"): "sglang",
    ("sglang", "serve"): "sglang",
}
_GPU_MASKS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_LOAD = {"type": "sa-bench", "isl": 1024, "osl": 1024, "concurrencies": [1, 8, 32, 128]}


@dataclass(frozen=True)
class Draft:
    name: str
    text: str
    notes: list[str]


def draft_recipe(words: list[str], *, name: str | None, image: str | None, gpu_type: str) -> Draft:
    try:
        words = shlex.split(words[0].replace("\\\n", " ")) if len(words) == 1 else words
    except ValueError as error:
        raise InputError(f"The command cannot be split into words: {error}.") from None
    engine, before, arguments = _split(words)
    env = dict(word.split("=", 1) for word in before if re.match(r"\w+=", word))
    if others := [w for w in before if not re.match(r"\w+=|env$|(.*/)?python[\d.]*$", w)]:
        raise InputError(
            f"`{others[0]}` cannot be part of a recipe. Give only the server's own command, and "
            "name its container with --image."
        )
    model = arguments.pop(0) if arguments and not arguments[0].startswith("-") else None
    flags = _flags(engine, arguments)
    model = model or flags.pop("model-path", None) or flags.pop("model", None)
    if not isinstance(model, str):
        raise InputError("The command names no model.")
    if flags.get("nnodes", 1) != 1 or "config" in flags:
        raise InputError(
            "The command needs several machines or a config file. Write its recipe by hand."
        )
    notes = _take_out(flags, env)
    gpus = _gpus(engine, flags)
    is_folder = with_home(model).exists() or model.startswith(("/", ".", "~"))
    stem = re.sub(r"[^a-z0-9.]+", "-", Path(model).name.lower())
    name = name or f"{stem}-{engine}"
    role = {"nodes": 1, "workers": 1, "gpus": gpus, "env": env, "args": flags}
    recipe = {
        "schema": 2,
        "name": name,
        "model": {
            "path": str(with_home(model).absolute()) if is_folder else f"hf:{model}",
            "container": image or "none",
            "precision": _precision(model, flags),
        },
        "resources": {"gpu_type": gpu_type, "gpus_per_node": gpus},
        "engine": engine,
        "frontend": {"type": "none"},
        "roles": {"agg": {key: value for key, value in role.items() if value}},
        "benchmark": _LOAD,
    }
    heading = "# Check `precision`, which is only a label, and set `benchmark` to your workload.\n"
    return Draft(name, heading + yaml.safe_dump(recipe, sort_keys=False, allow_unicode=True), notes)


def _split(words: list[str]) -> tuple[str, list[str], list[str]]:
    """Returns the engine, the words before its program, and its arguments."""
    for index in range(len(words) - 1):
        if engine := _STARTS.get((Path(words[index]).name, words[index + 1])):
            return engine, words[:index], words[index + 2 :]
    raise InputError(
        "The command is neither `vllm serve ...` nor `python -m sglang.launch_server ...`. "
        "docs/recipes.md shows how a recipe runs any other server, with `engine: command`."
    )


def _flags(engine: str, arguments: list[str]) -> dict[str, Any]:
    if arguments and not FLAG.match(arguments[0]):
        raise InputError(f"`{arguments[0]}` belongs to no flag.")
    flags: dict[str, Any] = {}
    for index, written, value in flags_in(arguments):
        head, dot, rest = written.partition(".")
        name = "quantization" if head == "q" else long_name(engine, head)
        if name == head and not arguments[index].startswith("--"):
            raise InputError(f"Write -{written} in its long form, with two dashes.")
        if flags.setdefault(name + dot + rest, _typed(value)) != _typed(value):
            raise InputError(f"--{name}{dot}{rest} is given twice. Keep one.")
    return flags


def _typed(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_typed, value))
    return int(value) if re.fullmatch(r"0|[1-9]\d*", str(value)) else value


def _take_out(flags: dict[str, Any], env: dict[str, str]) -> list[str]:
    """Removes what servemake sets itself, and what must not be committed. Says what it removed."""
    ours = [f"--{name}" for name in ("host", "port") if flags.pop(name, None) is not None]
    ours += [name for name in _GPU_MASKS if env.pop(name, None) is not None]
    notes = [f"left out, since servemake sets them: {', '.join(ours)}"] if ours else []
    for values in (flags, env):
        for name, value in list(values.items()):
            if is_secret_name(name) or hide_secrets(str(value), "") != str(value):
                del values[name]
                notes.append(f"{name} is a secret, and was left out. Export it if it is needed.")
    return notes


def _gpus(engine: str, flags: dict[str, Any]) -> int:
    kinds = ["tensor", "pipeline", "prefill-context"]
    # With DP attention, SGLang's data-parallel ranks lie inside its tensor-parallel group.
    kinds += [] if engine == "sglang" and flags.get("enable-dp-attention") else ["data"]
    try:
        return math.prod(int(flags.get(f"{kind}-parallel-size", 1)) for kind in kinds)
    except (TypeError, ValueError):
        raise InputError("A parallel size in the command is not a number.") from None


def _precision(model: str, flags: dict[str, Any]) -> str:
    told = f"{flags.get('quantization', '')} {Path(model).name} {flags.get('dtype', '')}".lower()
    found = re.search(r"fp[48]|int[48]|awq|gptq|fp16|(?<!b)float16|half", told)
    return {"float16": "fp16", "half": "fp16"}.get(found[0], found[0]) if found else "bf16"
