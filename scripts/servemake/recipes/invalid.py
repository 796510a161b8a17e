"""Data that breaks its schema, with all that is known to be wrong with it."""

from typing import NamedTuple

from servemake.errors import InputError
from servemake.recipes.blocks import Key, Place


class UnknownKey(NamedTuple):
    key: Key
    place: Place | None
    meant: str | None


class Invalid(InputError):
    """Reads as the first of its mistakes."""

    def __init__(self, mistakes: list[InputError], unknown_keys: list[UnknownKey]) -> None:
        super().__init__(mistakes[0].cause, mistakes[0].path, mistakes[0].line)
        self.mistakes, self.unknown_keys = mistakes, unknown_keys
