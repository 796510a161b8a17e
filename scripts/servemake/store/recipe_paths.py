"""Keeps a recipe's absolute path, which may name an account, out of the committed records."""

from pathlib import Path

from servemake.formats.keys import content_key
from servemake.store.files import write_atomically
from servemake.store.layout import Layout

_HIDDEN = "/elsewhere/"


def hide(layout: Layout, selector: str) -> str:
    """The path itself stays among the jobs' files, which are not committed."""
    if not selector.startswith("/"):
        return selector
    key = content_key(selector)
    write_atomically(layout.recipe_paths / key, selector.encode())
    return f"{_HIDDEN}{key}/{Path(selector).name}"


def reveal(layout: Layout, selector: str) -> str:
    if not selector.startswith(_HIDDEN):
        return selector
    note = layout.recipe_paths / Path(selector).parent.name
    return note.read_text("utf-8") if note.exists() else selector
