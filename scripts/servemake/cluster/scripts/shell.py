"""Writes text for bash. Users' values stay text, and only symbols expand."""

import shlex
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import jinja2

from servemake.planning import symbols

NODE_SCRIPTS = Path(__file__).parent / "node"


def script_command(name: str, *arguments: str) -> list[str]:
    """Returns a command that carries a node script as text, so the node need not see the file."""
    shared = (NODE_SCRIPTS / "functions.sh").read_text()
    script = (NODE_SCRIPTS / name).read_text().replace("source functions.sh\n", shared)
    return ["bash", "-c", script, name, *arguments]


def quote(text: object) -> str:
    pieces = symbols.PATTERN.split(str(text))
    quoted = (
        f'"${{{piece}}}"' if index % 2 else _literal(piece)
        for index, piece in enumerate(pieces)
        if piece
    )
    return "".join(quoted) or "''"


def _literal(text: str) -> str:
    # In an array, shellcheck takes a bare comma for a mistaken separator.
    quoted = shlex.quote(text)
    return f"'{text}'" if quoted == text and "," in text else quoted


def command_lines(words: Iterable[str]) -> list[str]:
    """Returns the quoted words, with each option and its values on a line of their own."""
    lines: list[str] = []
    for word in words:
        if not lines or word.startswith("--") or word == "bash":
            lines.append(quote(word))
        else:
            lines[-1] += f" {quote(word)}"
    return lines


def options(values: dict[str, str]) -> list[str]:
    return [f"--{name}={value}" if value else f"--{name}" for name, value in values.items()]


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        comment_start_string="{##",
    )
    environment.filters.update(quote=quote, command_lines=command_lines)
    return environment
