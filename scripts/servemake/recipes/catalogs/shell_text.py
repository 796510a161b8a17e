"""Reads flags, variables and sums that were written for a shell, without running one."""

import ast
import operator
import re
import shlex
from collections.abc import Mapping
from typing import Any

from servemake.recipes.arguments import FLAG, flags_in
from servemake.recipes.yaml.blocks import Block, Place, error_at, find_place, find_value, merge

MAX_SEQUENCE = 10_000

_SEQUENCE = re.compile(r"\$\(seq +(\d{1,7})(?: +([1-9]\d{0,6}))? +(\d{1,7}) *\)")
_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
}


def read_flags(block: Block, *paths: tuple[str, ...]) -> Block:
    """Returns the flags in the texts at these keys. The last of a repeated flag counts."""
    flags = Block()
    for keys in paths:
        text, place = find_value(block, *keys) or "", find_place(block, *keys)
        flags = merge(flags, _flags(_words(text, place), place and place._replace(text=None)))
    return flags


def read_variables(block: Block, key: str) -> Block:
    variables, place = Block(), find_place(block, key)
    for word in _words(block.get(key) or "", place):
        name, equals, value = word.partition("=")
        if not equals:
            raise error_at(f"`{key}` must hold NAME=VALUE pairs, not `{word}`.", place)
        variables.put(name, value, place)
    return variables


def sequence(first: int, last: int, place: Place | None, step: int = 1) -> list[int]:
    if (last - first) // step >= MAX_SEQUENCE:
        raise error_at(f"a range is longer than the limit of {MAX_SEQUENCE:,}.", place)
    return list(range(first, last + 1, step))


def calculate(formula: int | str, names: Mapping[str, int], place: Place | None) -> int:
    def value(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return int(_OPERATORS[type(node.op)](value(node.left), value(node.right)))
        return names[node.id] if isinstance(node, ast.Name) else int(ast.literal_eval(node))

    try:
        return value(ast.parse(str(formula).strip()[:500], mode="eval").body)
    except (SyntaxError, KeyError, ValueError, TypeError, ArithmeticError, RecursionError):
        cause = f"`{formula}` is not arithmetic over whole numbers and {', '.join(names)}."
        raise error_at(cause, place) from None


def _words(text: str, place: Place | None) -> list[str]:
    def expand(match: re.Match[str]) -> str:
        return " ".join(map(str, sequence(int(match[1]), int(match[3]), place, int(match[2] or 1))))

    text = _SEQUENCE.sub(expand, text.replace("\N{NO-BREAK SPACE}", " "), count=10)
    if "$" in text or "`" in text:
        raise error_at("of the shell's expansions, only $(seq FIRST LAST) is supported.", place)
    try:
        return shlex.split(text)
    except ValueError as error:
        raise error_at(f"cannot be split into words: {error}.", place) from None


def _flags(words: list[str], place: Place | None) -> Block:
    for word in (*words[:1], *filter(FLAG.match, words)):
        if not word.startswith("--"):
            raise error_at(f"`{word}` is no flag; write flags in full, with two dashes.", place)
    flags = Block()
    for _, name, value in flags_in(words):
        flags.put(name, value, place)
    return flags
