"""Finds the files that a script uses: the patches that it applies, and the scripts it calls."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path

from servemake.cluster.conditions.files import Files

LONGEST_SCRIPT = 1 << 20
_WORD = re.compile(r"[\w.*?+@/-]*[\w*?]")
_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)


def with_files_used(script: Path, on_host: Callable[[str], Path]) -> list[Path]:
    """Returns the script and each file that it names, directly or through another script.

    A name may follow a variable, as in "$HERE/patches/fix.patch", so every tail of a word is looked
    for beside the script. `on_host` translates a path that a container sees.
    """
    found, waiting = {script: None}, [script]
    while waiting:
        file = waiting.pop()
        if file.suffix not in (".sh", ".py", ".bash") or file.stat().st_size > LONGEST_SCRIPT:
            continue
        text = _COMMENT.sub("", file.read_text(errors="replace"))
        for word in sorted(set(_WORD.findall(text))):
            if "." in word or "/" in word:
                new = [path for path in _meant_by(word, file.parent, on_host) if path not in found]
                found |= dict.fromkeys(new)
                waiting += new
    return sorted(found)


def _meant_by(word: str, folder: Path, on_host: Callable[[str], Path]) -> list[Path]:
    parts = [part for part in word.split("/") if part not in ("", ".")]
    places = [folder.joinpath(*parts[start:]).resolve() for start in range(len(parts))]
    # An absolute path counts only near the script. Elsewhere it is a system file, or an output.
    if word.startswith("/") and (named := on_host(word).resolve()).is_relative_to(folder.resolve()):
        places.insert(0, named)
    for place in (place for place in places if len(place.name) < 255):
        if place.is_file():
            return [place]
        # A bare * beside the script would take in the scripts of all other recipes.
        is_pattern = "*" in place.name and (place.name != "*" or place.parent != folder.resolve())
        if is_pattern and (
            files := [p for p in place.parent.glob("*") if _is_match(p, place.name)]
        ):
            return files
        if place.is_dir() and not folder.resolve().is_relative_to(place) and "/" in word:
            return [place / name for name in Files().walk(place) if "__pycache__" not in name]
    return []


def _is_match(path: Path, pattern: str) -> bool:
    return path.is_file() and fnmatchcase(path.name, pattern)
