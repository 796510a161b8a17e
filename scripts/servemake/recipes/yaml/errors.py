"""Defines the error for data that breaks its schema. It holds every known mistake."""

from typing import NamedTuple

from servemake.errors import InputError
from servemake.recipes.yaml.blocks import Key, Place


class WrongKey(NamedTuple):
    """`check` renames this key to the one that was meant, or drops it, and checks the rest."""

    key: Key
    place: Place | None
    meant: str | None


class Invalid(InputError):
    """Its message is that of the first of its mistakes."""

    def __init__(self, mistakes: list[InputError], wrong_keys: list[WrongKey]) -> None:
        super().__init__(mistakes[0].cause, mistakes[0].path, mistakes[0].line)
        self.mistakes, self.wrong_keys = mistakes, wrong_keys
