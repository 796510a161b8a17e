"""Defines the error for data that breaks its schema. It holds every known mistake."""

from typing import NamedTuple

from servemake.errors import InputError
from servemake.recipes.yaml.blocks import Key, Place


class Slip(NamedTuple):
    """A slip is a key that can be renamed or left out, so that the rest can still be checked."""

    key: Key
    place: Place | None
    meant: str | None


class Invalid(InputError):
    """Its message is that of the first of its mistakes."""

    def __init__(self, mistakes: list[InputError], slips: list[Slip]) -> None:
        super().__init__(mistakes[0].cause, mistakes[0].path, mistakes[0].line)
        self.mistakes, self.slips = mistakes, slips
