"""Finds out which findings the user has silenced, in a comment or in the config."""

import fnmatch
import os
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from servemake.checks.finding import Finding, Problem
from servemake.checks.settings import Silence
from servemake.errors import suggestion
from servemake.recipes.yaml.blocks import Place

_COMMENT = re.compile(r"#\s*servemake:\s*ignore\b(?:\[([^\]]*)\])?[\s:-]*(.*)")


class SilenceComment(NamedTuple):
    place: Place
    line: int  # the one that it silences
    rules: list[str]
    reason: str


def find_comments(path: str, text: str) -> list[SilenceComment]:
    """A comment that has a line to itself is meant for the next."""
    comments = []
    for number, line in enumerate(text.split("\n") if "servemake:" in text else (), 1):
        if match := _COMMENT.search(line):
            target = number + (not line[: match.start()].strip())
            rules = re.findall(r"[\w-]+", match[1] or "")
            comments.append(SilenceComment(Place(path, number), target, rules, match[2].strip()))
    return comments


def faulty_comments(comments: list[SilenceComment], rules: Collection[str]) -> Iterator[Problem]:
    for comment in comments:
        if not comment.rules or not comment.reason:
            form = "`# servemake: ignore[RULE] REASON`"
            yield Problem(comment.place, f"this silences nothing. Write {form}, with both.")
        for name in comment.rules:
            if name not in rules:
                cause = f"`{name}` is no rule that can be silenced."
                yield Problem(comment.place, f"{cause} {suggestion(name, rules)}")


def reason_for_silence(
    finding: Finding, comments: list[SilenceComment], silences: tuple[Silence, ...]
) -> str | None:
    for comment in comments:
        if comment.line == finding.line and finding.rule in comment.rules and comment.reason:
            return comment.reason
    for silence in silences:
        if silence.rule == finding.rule:
            paths = (finding.path, os.path.relpath(finding.path))
            globs = (glob + end for glob in silence.paths for end in ("", "/*"))
            if any(fnmatch.filter(paths, glob.replace("//", "/")) for glob in globs):
                return silence.reason
    return None
