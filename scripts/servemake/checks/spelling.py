"""Finds misspelt flags and variables. An unknown name passes, as engines keep gaining flags."""

import difflib
import functools
import re
from importlib.resources import files

from servemake.errors import nearest
from servemake.planning.flags import dashed

MOST_CHANGED = 2  # letters added or removed: one wrong letter, or two swapped


def is_known(engine: str, key: str) -> bool:
    return dashed(key) in _vocabulary(engine)


@functools.lru_cache(maxsize=4096)
def meant(vocabulary: str, key: str) -> str | None:
    """The known name that this one narrowly misses."""
    known = _vocabulary(vocabulary)
    name = key if vocabulary == "variables" else dashed(key)
    if name in known or name.removeprefix("no-") in known or not 4 <= len(name) <= 100:
        return None
    alike = (word for word in known if abs(len(word) - len(name)) <= MOST_CHANGED)
    for word in nearest(name, sorted(alike), cutoff=0.75):
        shared = sum(m.size for m in difflib.SequenceMatcher(a=name, b=word).get_matching_blocks())
        is_close = len(name) + len(word) - 2 * shared <= MOST_CHANGED
        if is_close and _family(name) != _family(word):
            return word.replace("-", "_") if "_" in key else word
    return None


def _family(name: str) -> str:
    """fp4 and fp8, min and max, or tp and dp make different flags."""
    return re.sub(r"(?i)\d+|(?<![a-z])(?:min|max|[cdept]p)(?![a-z])", "*", name)


@functools.cache
def _vocabulary(name: str) -> frozenset[str]:
    lists = {file.name: file for file in (files("servemake.checks") / "data").iterdir()}
    file = lists.get(f"{name}.txt")
    return frozenset(file.read_text(encoding="utf-8").split() if file else ())
