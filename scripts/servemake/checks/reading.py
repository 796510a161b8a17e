"""Reads the files that are checked. Rules open no file themselves."""

import codecs
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from servemake.checks.subjects import File
from servemake.errors import InputError
from servemake.recipes.loading import load_document
from servemake.recipes.recipe import Recipe
from servemake.recipes.schema.site import Site
from servemake.recipes.yaml.blocks import Block, Items, entries
from servemake.recipes.yaml.errors import Invalid
from servemake.recipes.yaml.reader import Document, parse_document, read_content

MOST_REPAIRS = 10


def read_file(path: Path) -> File:
    content = read_content(path)
    return File(parse_document(content, path), _decoded(content), _exists)


def read_text(path: Path) -> str:
    return _decoded(read_content(path))


def read_recipes(
    document: Document, selector: str | None, site: Site
) -> tuple[list[Recipe], list[InputError]]:
    """Goes on past a wrong key by reading it as it was meant, or without it."""
    mistakes: dict[tuple[int | None, str], InputError] = {}
    for _ in range(MOST_REPAIRS):
        results = list(load_document(document, selector, site))
        errors = [result for result in results if isinstance(result, InputError)]
        # What goes missing with a dropped key is no mistake of its own.
        told = [
            m for e in errors for m in each_mistake(e) if not mistakes or "needs" not in m.cause
        ]
        mistakes |= {(mistake.line, mistake.cause): mistake for mistake in told}
        wrong = [key for e in errors if isinstance(e, Invalid) for key in e.wrong_keys]
        meant = {(str(key), place and place.line): name for key, place, name in wrong}
        if not meant:
            break
        document = document._replace(data=_repaired(document.data, meant))
    return [result for result in results if isinstance(result, Recipe)], list(mistakes.values())


def each_mistake(error: InputError) -> list[InputError]:
    return error.mistakes if isinstance(error, Invalid) else [error]


def yaml_files_in(folder: Path, most: int) -> Iterator[Path]:
    try:
        found = (path for path in folder.iterdir() if path.suffix in (".yaml", ".yml"))
        files = list(itertools.islice(filter(Path.is_file, found), most + 1))
    except OSError:
        return
    yield from sorted(files) if len(files) <= most else ()


def _repaired(data: Any, meant: dict[tuple[str, int | None], str | None]) -> Any:
    if isinstance(data, Items):
        items = Items()
        for _, value, place in entries(data):
            items.add(_repaired(value, meant), place)
        return items
    if not isinstance(data, Block):
        return data
    block = Block()
    for key, value, place in entries(data):
        name = meant.get((str(key), place and place.line), key)
        if name is not None:
            block.put(name, _repaired(value, meant), place)
    return block


def _decoded(content: bytes) -> str:
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_wide else "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _exists(folder: Path, target: str) -> bool:
    try:
        return (
            any(folder.glob(target.replace("**", "*")))
            if "*" in target
            else (folder / target).exists()
        )
    except (OSError, ValueError):
        return False
