"""Keeps secrets out of logs, and all that is private out of stored results."""

import getpass
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from servemake.masking.published import mask
from servemake.masking.secrets import SECRET_PREFIX, is_secret_name

_SHORTEST_SECRET = 6  # masking a value such as "1" would garble every log


class Mask:
    """Replaces each of some known texts, the longest first."""

    def __init__(self, replacements: Mapping[str, str], *, whole_words: bool = False) -> None:
        self._replacements = {text: mask for text, mask in replacements.items() if len(text) > 1}
        texts = "|".join(map(re.escape, sorted(self._replacements, key=len, reverse=True)))
        pattern = rf"(?<![A-Za-z0-9])({texts})(?![A-Za-z0-9])" if whole_words else texts
        self._pattern = re.compile(pattern) if texts else None

    def __call__(self, text: str) -> str:
        if not self._pattern:
            return text
        return self._pattern.sub(lambda match: self._replacements[match[0]], text)


def secret_mask() -> Mask:
    secrets = (
        value
        for name, value in os.environ.items()
        if name.startswith(SECRET_PREFIX) or is_secret_name(name)
    )
    return Mask({value: "<secret>" for value in secrets if len(value) >= _SHORTEST_SECRET})


def publishable(text: str, private_words: Mapping[str, str]) -> str:
    return mask(private_mask(private_words)(text))


def private_mask(private_words: Mapping[str, str]) -> Callable[[str], str]:
    """Masks these words, and what this machine knows of its user."""
    own = {str(Path.cwd()): ".", os.uname().nodename: "<host>"}
    with suppress(KeyError, OSError, RuntimeError):  # in a container, a user may have no account
        own[str(Path.home())] = "~"
    with suppress(KeyError, OSError):
        if (user := getpass.getuser()) != "root":
            own[user] = "<user>"
    words, secrets = Mask(own | dict(private_words), whole_words=True), secret_mask()
    return lambda text: words(secrets(text))
