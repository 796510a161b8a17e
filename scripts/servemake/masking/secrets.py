"""Recognises credentials by their names and shapes."""

import functools
import re

SECRET_PREFIX = "SERVEMAKE_SECRET_"  # of the variables that carry secrets to a job
PLACEHOLDER = re.compile(r"\{secret:(\w+)\}")  # stands for a secret in a recipe
_WORDS = (
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(?:API|ACCESS|SECRET|PRIVATE)_?KEY)"
)
_SECRET_NAME = re.compile(rf"(?:\w*_)?{_WORDS}(?:_ID)?|PGPASSWORD|AUTHORIZATION")
_ABOUT_MODEL_TOKENS = re.compile(
    r"(?:^|_)(?:PER|NUM|MAX|MIN|EOS|BOS|PAD|STOP|START|END|FIRST|DRAFT|MASK|IMAGE|AUDIO)_TOKEN"
    r"|TOKEN_ID$"
)
SECRET_TEXT = re.compile(
    r"\b(?P<known>hf_[A-Za-z0-9]{30,}|(?:sk|nvapi|glpat)-[\w-]{20,}|gh[pousr]_\w{30,}"
    r"|github_pat_\w{30,}|AKIA[A-Z0-9]{16})"
    r"|://[^\s/:@]{1,200}:(?P<password>[^\s/@$]{1,500})@"
    r"|\bBearer (?P<bearer>[\w.~+/=-]{8,})"
    rf"|(?<![\w-])(?:\w{{0,60}}_)?{_WORDS}=[\"']?(?P<assigned>[^\s\"'$;&|]{{6,}})"
    r"|--(?:api[-_]key|hf[-_]token|password)[= ][\"']?(?P<flag>[^\s\"'$;&|]+)"
)


@functools.lru_cache(maxsize=8192)
def is_secret_name(key: object) -> bool:
    name = variable_name(key)
    return bool(_SECRET_NAME.fullmatch(name)) and not _ABOUT_MODEL_TOKENS.search(name)


def known_tokens(text: str) -> list[int]:
    """Finds where credentials of well-known shapes start."""
    return [
        match.start()
        for match in SECRET_TEXT.finditer(text)
        if match.lastgroup in ("known", "password")
        or SECRET_TEXT.match(match[match.lastgroup or 0])  # such a token, after a name
    ]


def hide_secrets(text: str, mask: str) -> str:
    def hide(match: re.Match[str]) -> str:
        if match["assigned"] and not is_secret_name(match[0].partition("=")[0]):
            return match[0]
        return match[0].replace(match[match.lastgroup or 0], mask)

    return SECRET_TEXT.sub(hide, text)


def variable_name(key: object) -> str:
    return re.sub(r"\W", "_", str(key).lstrip("-"), flags=re.ASCII).upper()
