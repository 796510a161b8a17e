"""Data that breaks its schema, with all that is known to be wrong with it."""

from typing import NamedTuple

from servemake.errors import InputError
from servemake.recipes.yaml.blocks import Key, Place


class Slip(NamedTuple):
    """A key that can be renamed or left out, so that the rest can still be checked."""

    key: Key
    place: Place | None
    meant: str | None


class Invalid(InputError):
    """Reads as the first of its mistakes."""

    def __init__(self, mistakes: list[InputError], slips: list[Slip]) -> None:
        super().__init__(mistakes[0].cause, mistakes[0].path, mistakes[0].line)
        self.mistakes, self.slips = mistakes, slips
