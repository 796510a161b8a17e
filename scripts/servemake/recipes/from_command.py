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

_STARTS = {
    ("vllm", "serve"): "vllm",
    ("-m", "vllm.entrypoints.openai.api_server"): "vllm",
    ("-m", "sglang.launch_server"): "sglang",
    ("sglang", "serve"): "sglang",
}
_SHORT = {
    "tp": "tensor-parallel-size",
    "pp": "pipeline-parallel-size",
    "dp": "data-parallel-size",
    "ep": "enable-expert-parallel",
    "q": "quantization",
}
_SGLANG_SHORT = {"tp": "tp-size", "dp": "dp-size", "ep": "ep-size", "pp": "pp-size"}
_SIZES = {
    "tensor": ("tensor-parallel-size", "tp-size"),
    "pipeline": ("pipeline-parallel-size", "pp-size"),
    "data": ("data-parallel-size", "dp-size"),
}
_GPU_MASKS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_LOAD = {"type": "sa-bench", "isl": 1024, "osl": 1024, "concurrencies": [1, 8, 32, 128]}


@dataclass(frozen=True)
class Draft:
    name: str
    text: str
    notes: list[str]


def draft_recipe(words: list[str], *, name: str | None, image: str | None, gpu_type: str) -> Draft:
    words = shlex.split(words[0].replace("\\\n", " ")) if len(words) == 1 else words
    engine, before, arguments = _split(words)
    env = dict(word.split("=", 1) for word in before if re.match(r"\w+=", word))
    if others := [w for w in before if not re.match(r"\w+=|env$|(.*/)?python[\d.]*$", w)]:
        raise InputError(
            f"`{others[0]}` cannot be part of a recipe. Give only the server's own command, and "
            "name its container with --image."
        )
    model = arguments.pop(0) if arguments and not arguments[0].startswith("-") else None
    flags = _flags(arguments, _SGLANG_SHORT if engine == "sglang" else _SHORT)
    model = model or flags.pop("model-path", None) or flags.pop("model", None)
    if not isinstance(model, str):
        raise InputError("The command names no model.")
    if int(flags.get("nnodes", 1)) > 1 or "config" in flags:
        raise InputError(
            "The command needs several machines or a config file. Write its recipe by hand."
        )
    notes = _take_out(flags, env)
    gpus = _gpus(engine, flags)
    is_folder = Path(model).expanduser().exists() or model.startswith(("/", ".", "~"))
    stem = re.sub(r"[^a-z0-9.]+", "-", Path(model).name.lower())
    name = name or f"{stem}-{engine}"
    role = {"nodes": 1, "workers": 1, "gpus": gpus, "env": env, "args": flags}
    recipe = {
        "schema": 2,
        "name": name,
        "model": {
            "path": str(Path(model).expanduser().absolute()) if is_folder else f"hf:{model}",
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


def _flags(arguments: list[str], short: dict[str, str]) -> dict[str, Any]:
    given: dict[str, list[str]] = {}
    name = None
    for word in arguments:
        if re.match(r"--?[A-Za-z]", word):
            spelt, equals, value = word.partition("=")
            name = spelt.lstrip("-")
            head, dot, rest = name.partition(".")
            if not spelt.startswith("--") and name not in short:
                raise InputError(f"Write {spelt} in its long form, with two dashes.")
            name = short.get(name, head.replace("_", "-") + dot + rest)
            given[name] = [value] if equals else []
        elif name:
            given[name].append(word)
        else:
            raise InputError(f"`{word}` belongs to no flag.")
    typed = {
        name: [int(v) if re.fullmatch(r"0|[1-9]\d*", v) else v for v in values]
        for name, values in given.items()
    }
    return {
        name: values if len(values) > 1 else values[0] if values else True
        for name, values in typed.items()
    }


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
    try:
        sizes = {
            kind: int(next((flags[n] for n in names if n in flags), 1))
            for kind, names in _SIZES.items()
        }
    except (TypeError, ValueError):
        raise InputError("A parallel size in the command is not a number.") from None
    # With DP attention, SGLang's data-parallel ranks lie inside its tensor-parallel group.
    if engine == "sglang" and flags.get("enable-dp-attention"):
        sizes["data"] = 1
    return math.prod(sizes.values())


def _precision(model: str, flags: dict[str, Any]) -> str:
    told = f"{flags.get('quantization', '')} {Path(model).name} {flags.get('dtype', '')}".lower()
    found = re.search(r"fp[48]|int[48]|awq|gptq|fp16|(?<!b)float16|half", told)
    return {"float16": "fp16", "half": "fp16"}.get(found[0], found[0]) if found else "bf16"
