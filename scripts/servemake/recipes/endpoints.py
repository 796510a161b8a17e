"""Completes a recipe that has an `endpoint`, so that its workload is planned like any other."""

import re

from servemake.masking.secrets import SECRET_TEXT, is_secret_name
from servemake.recipes.yaml.blocks import Block, error_at, find_place, find_value, merge

_ALLOWED = ("name", "schema", "endpoint", "benchmark", "model", "resources", "identity")
# Labels may stand where a recipe that launches has them, so that one can be made from the other.
_LABELS = {("model", "precision"): "precision", ("resources", "gpu_type"): "gpu_type"}
_USED = {"model": ("path", "precision"), "resources": ("gpu_type",), "identity": ("model",)}


def with_stand_in(data: Block) -> Block:
    """Returns a copy with one worker that stands for the server. The planner leaves it out."""
    _refuse_launch_keys(data)
    data, place = merge(data, {}), data.places.get("endpoint")
    given = data["endpoint"]
    data["endpoint"] = endpoint = merge(given, {}) if isinstance(given, Block) else Block()
    if not isinstance(given, Block):
        endpoint.put("url", given, place)
    _refuse_credentials(endpoint)
    _check_gpus(endpoint)
    for keys, label in _LABELS.items():
        value = find_value(data, *keys)
        if value and str(endpoint.setdefault(label, value)) != str(value):
            cause = f"`{'.'.join(keys)}` and `endpoint.{label}` differ. Keep one."
            raise error_at(cause, find_place(data, *keys))
    model = find_value(data, "model", "path") or endpoint.get("model") or data.get("name") or "-"
    stand_in = {
        "schema": 2,
        "model": {"path": model, "container": "none", "precision": ""},
        "resources": {"gpu_type": "cpu"},
        "engine": {"type": "command", "command": "{port}"},
        "roles": {"agg": {"workers": 1, "gpus": 1, "nodes": 1}},
    }
    for key, value in stand_in.items():
        data.put(key, value, place)
    return data


def _refuse_launch_keys(data: Block) -> None:
    found: list[tuple[str, ...]] = [(key,) for key in data if key not in _ALLOWED]
    for name, used in _USED.items():
        if not isinstance(block := data.get(name) or {}, dict):
            raise error_at(f"`{name}` must be a mapping.", data.places.get(name))
        found += [(name, key) for key in block if key not in used]
    if found:
        keys = found[0]
        cause = (
            f"`{'.'.join(map(str, keys))}` has no effect beside `endpoint`, since nothing is "
            "launched. Remove it, or give it as a label under `endpoint`."
        )
        raise error_at(cause, find_place(data, *keys))


def _refuse_credentials(endpoint: Block) -> None:
    """A recipe is committed, and its job's files are kept."""
    url = re.sub(r"\$\{\w+\}", "", str(endpoint.get("url", "")))
    given = re.findall(r"[?&]([\w-]+)=[^&]", url)
    has_key = any(name.lower() in ("key", "code", "sig") or is_secret_name(name) for name in given)
    if has_key or SECRET_TEXT.search(url) or re.search(r"//[^/]*@", url):
        cause = (
            "`endpoint.url` holds a credential. Put the key in a variable, and name that in "
            "`api_key_env`, or write ${NAME} for it in the URL's query."
        )
        raise error_at(cause, endpoint.places.get("url"))
    if not re.fullmatch(r"[A-Z_][A-Z0-9_]{0,63}", str(endpoint.get("api_key_env") or "A")):
        cause = "`endpoint.api_key_env` takes the name of a variable in capitals, not the key."
        raise error_at(cause, endpoint.places.get("api_key_env"))


def _check_gpus(endpoint: Block) -> None:
    names = ("gpus", "prefill_gpus", "decode_gpus")
    counts = [str(endpoint.get(name) or 0) for name in names]
    if not all(count.isdecimal() and len(count) < 6 for count in counts):
        return  # the schema says what is wrong
    total, prefill, decode = map(int, counts)
    if bool(prefill) != bool(decode) or (prefill and total and prefill + decode != total):
        cause = "`prefill_gpus` and `decode_gpus` come together, and add up to `gpus`."
        raise error_at(cause, endpoint.places.get("prefill_gpus" if prefill else "decode_gpus"))
