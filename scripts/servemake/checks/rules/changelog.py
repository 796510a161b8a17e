"""These rules check InferenceX's perf-changelog.yaml, whose new entries choose what runs."""

import fnmatch
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from servemake.checks.finding import Problem
from servemake.checks.subjects import Changelog, File
from servemake.errors import suggestion
from servemake.recipes.yaml.blocks import Place, entries, find_place, find_value

_LINK = re.compile(r"https://\S+/(?:pull|pulls|merge_requests|pull-requests)/[1-9]\d*(?:[/#]\S*)?")
_FIELDS = ("config-keys", "description", "pr-link")
_OPTIONS = ("evals-only", "all-evals", "append-only", "scenario-type", "eval-min-prefill-ep")
_AMD = re.compile(r"(?<![a-z])mi\d")


def entry_form(log: Changelog) -> Iterator[Problem]:
    for entry, place in _new(log):
        if not isinstance(entry, dict):
            yield Problem(place, f"an entry must be a mapping with {', '.join(_FIELDS)}.")
            continue
        unknown = [key for key in entry if key not in (*_FIELDS, *_OPTIONS)]
        for key in unknown:
            hint = suggestion(str(key), (*_FIELDS, *_OPTIONS))
            yield Problem(find_place(entry, key), f"an entry has no key `{key}`. {hint}")
        for key in () if unknown else _FIELDS:
            if not entry.get(key):
                yield Problem(place, f"the entry has no `{key}`. Add it.")


def link(log: Changelog) -> Iterator[Problem]:
    for entry, _ in _new(log):
        if _has_placeholder(entry):
            text = str(entry["pr-link"])
            yield Problem(
                find_place(entry, "pr-link"),
                f"`{text}` is a placeholder. Link the pull request by its number before it merges.",
                is_certain=text.rpartition("/")[2] != "XXX",  # tolerated while it is open
            )


def unknown_key(log: Changelog) -> Iterator[Problem]:
    """Old entries may name keys that have since been removed."""
    vendors = {bool(_AMD.search(key)) for key in log.keys}
    for entry, place in _new(log) if log.base else _new(log)[-1:]:
        for pattern, where in _patterns(entry, place):
            # Each vendor has a master config of its own, which may not be here.
            if bool(_AMD.search(pattern)) in vendors and not fnmatch.filter(log.keys, pattern):
                cause = f"`{pattern}` matches no key of a master config, so nothing would run."
                yield Problem(where, f"{cause} {suggestion(pattern, sorted(log.keys))}")


def history(log: Changelog) -> Iterator[Problem]:
    assert log.base
    old, new = _entries(log.base), _entries(log.file)
    added = {id(entry) for entry, _ in _new(log)}
    kept = [index for index, (entry, _) in enumerate(new) if id(entry) not in added]
    for entry, place in new[: kept[-1] if kept else 0]:
        if id(entry) in added:
            cause = "this entry is new or edited, but does not stand at the end."
            yield Problem(place, f"{cause} Leave the history as it was, and append.")
    present = Counter(_identity(entry) for entry, _ in new)
    for index, (entry, place) in enumerate(old):
        present[_identity(entry)] -= 1
        if present[_identity(entry)] < 0:
            cause = f"the entry on line {place and place.line} of the base was edited or removed."
            near = new[min(index, len(new) - 1)][1] if new else None
            yield Problem(near, f"{cause} Restore it.")
    if len(kept) == len(old):
        for (was, _), (entry, place) in zip(old, (new[index] for index in kept), strict=True):
            # Correcting a link is the one edit that is allowed, in a change of its own.
            if _identity(was) != _identity(entry) or (added and was != entry):
                cause = "an old entry was moved or edited."
                yield Problem(find_place(entry, "pr-link") or place, f"{cause} Restore it.")
                return


def missing_entry(log: Changelog) -> Iterator[Problem]:
    patterns = [pattern for entry, place in _new(log) for pattern, _ in _patterns(entry, place)]
    for key, place in log.changed.items():
        if not any(fnmatch.fnmatchcase(key, pattern) for pattern in patterns):
            cause = f"{key} changed, but no new entry of {log.file.path} names it."
            yield Problem(place, f"{cause} It would not be measured again: append one.")


def _entries(file: File) -> list[tuple[Any, Place | None]]:
    data = file.document.data
    return [(entry, place) for _, entry, place in entries(data if isinstance(data, list) else [])]


def _identity(entry: Any) -> str:
    if not isinstance(entry, dict):
        return repr(entry)
    return repr(sorted((str(key), repr(value)) for key, value in entry.items() if key != "pr-link"))


def _new(log: Changelog) -> list[tuple[Any, Place | None]]:
    """Returns the entries that the base lacks, or all of them if there is no base."""
    old = Counter(_identity(entry) for entry, _ in (_entries(log.base) if log.base else ()))
    found = []
    for entry, place in _entries(log.file):
        old[_identity(entry)] -= 1
        if old[_identity(entry)] < 0:
            found.append((entry, place))
    return found


def _has_placeholder(entry: Any) -> bool:
    text = find_value(entry, "pr-link")
    return bool(text) and not _LINK.fullmatch(str(text))


def _patterns(entry: Any, place: Place | None) -> Iterator[tuple[str, Place | None]]:
    keys = find_value(entry, "config-keys") or []
    for _, pattern, where in entries(keys if isinstance(keys, list) else [keys]):
        yield str(pattern), where or place
