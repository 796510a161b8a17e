"""Defines the problem that a rule returns, and the finding that the user sees."""

from typing import Literal, NamedTuple

from msgspec import Struct

from servemake.errors import InputError
from servemake.recipes.yaml.blocks import Place

Severity = Literal["error", "warning"]


class Problem(NamedTuple):
    place: Place | None
    message: str  # the cause, then the fix
    is_certain: bool = True  # else it is a warning, whatever its rule


class Finding(Struct, frozen=True, order=True):
    path: str
    line: int
    rule: str
    severity: Severity
    message: str
    blocks: bool  # the run would fail, or its numbers would be wrong

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.severity}: {self.message} [{self.rule}]"

    def annotation(self) -> str:
        """Writes the finding as a workflow command of GitHub Actions."""
        file = _escaped(self.path).replace(":", "%3A").replace(",", "%2C")
        where = f"file={file},line={self.line},title={self.rule}"
        return f"::{self.severity} {where}::{_escaped(self.message)}"


def problem_of(error: InputError) -> Problem:
    return Problem(Place(error.path, error.line or 1) if error.path else None, error.cause)


def _escaped(text: str) -> str:
    return text.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
