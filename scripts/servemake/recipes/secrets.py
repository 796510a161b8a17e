"""Takes credentials out of a recipe, so that nothing made from it can hold them."""

import functools
import re
from typing import Any

from servemake.recipes.blocks import entries, error_at

PLACEHOLDER = re.compile(r"\{secret:(\w+)\}")

_NO_SECRET = {"", "0", "1", "true", "false", "none", "null", "empty", "dummy", "unused"}
_WORDS = (
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(?:API|ACCESS|SECRET|PRIVATE)_?KEY)"
)
_SECRET_NAME = re.compile(rf"(?:\w*_)?{_WORDS}(?:_ID)?|PGPASSWORD|AUTHORIZATION")
_ABOUT_MODEL_TOKENS = re.compile(
    r"(?:^|_)(?:PER|NUM|MAX|MIN|EOS|BOS|PAD|STOP|START|END|FIRST|DRAFT|MASK|IMAGE|AUDIO)_TOKEN"
    r"|TOKEN_ID$"
)
_LIMIT_NAME = re.compile(r"(?:^|_)(?:MAX|MIN|NUM|PER)_\w*TOKEN$")
_SECRET_TEXT = re.compile(
    r"\b(?P<known>hf_[A-Za-z0-9]{30,}|(?:sk|nvapi|glpat)-[\w-]{20,}|gh[pousr]_\w{30,}"
    r"|github_pat_\w{30,}|AKIA[A-Z0-9]{16})"
    r"|://[^\s/:@]{1,200}:(?P<password>[^\s/@$]{1,500})@"
    r"|\bBearer (?P<bearer>[\w.~+/=-]{8,})"
    rf"|(?<![\w-])(?:\w{{0,60}}_)?{_WORDS}=[\"']?(?P<assigned>[^\s\"'$;&|]{{6,}})"
    r"|--(?:api[-_]key|hf[-_]token|password)[= ][\"']?(?P<flag>[^\s\"'$;&|]+)"
)


@functools.lru_cache(maxsize=8192)
def is_secret_name(key: object) -> bool:
    name = _variable(key)
    return bool(_SECRET_NAME.fullmatch(name)) and not _ABOUT_MODEL_TOKENS.search(name)


def known_tokens(text: str) -> list[int]:
    """Where credentials of well-known shapes start."""
    return [
        match.start()
        for match in _SECRET_TEXT.finditer(text)
        if match.lastgroup in ("known", "password")
        or _SECRET_TEXT.match(match[match.lastgroup or 0])  # such a token, after a name
    ]


def hide_secrets(text: str, mask: str) -> str:
    def hide(match: re.Match[str]) -> str:
        if match["assigned"] and not is_secret_name(match[0].partition("=")[0]):
            return match[0]
        return match[0].replace(match[match.lastgroup or 0], mask)

    return _SECRET_TEXT.sub(hide, text)


def take_secrets(data: Any, secrets: dict[str, str]) -> None:
    """Replace each secret in place by {secret:NAME}, and add it to `secrets`."""
    previous = None
    for key, value, place in entries(data):
        # In a list of arguments, the name is the flag before the value.
        label, previous = key if isinstance(data, dict) else _flag(previous), value
        if isinstance(value, list) and value and is_secret_name(label):
            data[key] = [_keep(_variable(label), str(item), secrets) for item in value]
        elif isinstance(value, dict | list):
            take_secrets(value, secrets)
        elif "⟦" in f"{key}{value}" or "\0" in str(value):
            raise error_at("text cannot hold a NUL or the character ⟦.", place)
        elif is_secret_name(label) and _can_be_secret(label, str(value)):
            data[key] = _keep(_variable(label), str(value), secrets)
        elif isinstance(value, str) and len(value) > 12 and _SECRET_TEXT.search(value):
            data[key] = _SECRET_TEXT.sub(lambda match: _mask(match, secrets), value)


def _can_be_secret(label: object, value: str) -> bool:
    """A small number under max-prefill-token is a count, and belongs in the deployment key."""
    is_count = _LIMIT_NAME.search(_variable(label)) and re.fullmatch(r"-?[0-9]{1,7}", value)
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


def _variable(key: object) -> str:
    return re.sub(r"\W", "_", str(key).lstrip("-"), flags=re.ASCII).upper()
