"""Takes credentials out of a recipe, so that nothing made from it can hold them."""

import re
from typing import Any

from servemake.masking.secrets import SECRET_TEXT, is_secret_name, variable_name
from servemake.recipes.yaml.blocks import entries, error_at

_NO_SECRET = {"", "0", "1", "true", "false", "none", "null", "empty", "dummy", "unused"}
_LIMIT_NAME = re.compile(r"(?:^|_)(?:MAX|MIN|NUM|PER)_\w*TOKEN$")


def take_secrets(data: Any, secrets: dict[str, str]) -> None:
    """Replaces each secret in place by {secret:NAME}, and adds it to `secrets`."""
    previous = None
    for key, value, place in entries(data):
        # In a list of arguments, the name is the flag before the value.
        label, previous = key if isinstance(data, dict) else _flag(previous), value
        if isinstance(value, list) and value and is_secret_name(label):
            data[key] = [_keep(variable_name(label), str(item), secrets) for item in value]
        elif isinstance(value, dict | list):
            take_secrets(value, secrets)
        elif "⟦" in f"{key}{value}" or "\0" in str(value):
            raise error_at("text cannot hold a NUL or the character ⟦.", place)
        elif is_secret_name(label) and _can_be_secret(label, str(value)):
            data[key] = _keep(variable_name(label), str(value), secrets)
        elif isinstance(value, str) and len(value) > 12 and SECRET_TEXT.search(value):
            data[key] = SECRET_TEXT.sub(lambda match: _mask(match, secrets), value)


def _can_be_secret(label: object, value: str) -> bool:
    """A small number under max-prefill-token is a count, and belongs in the deployment key."""
    is_count = _LIMIT_NAME.search(variable_name(label)) and re.fullmatch(r"-?[0-9]{1,7}", value)
    return not is_count and value.lower() not in _NO_SECRET


def _flag(argument: object) -> str:
    return argument if isinstance(argument, str) and re.fullmatch(r"--[\w-]+", argument) else ""


def _mask(match: re.Match[str], secrets: dict[str, str]) -> str:
    group = match.lastgroup or 0
    before, after = match.start(group) - match.start(), match.end(group) - match.start()
    name = "API_KEY" if match[0].startswith("--api") else "EMBEDDED"
    return match[0][:before] + _keep(name, match[group], secrets) + match[0][after:]


def _keep(name: str, value: str, secrets: dict[str, str]) -> str:
    while secrets.setdefault(name, value) != value:
        name += "_"
    return f"{{secret:{name}}}"
