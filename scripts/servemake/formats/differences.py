"""Lists the settings or conditions that differ between two versions."""

from collections.abc import Mapping
from typing import NamedTuple


class Difference(NamedTuple):
    name: str
    before: str
    after: str

    def __str__(self) -> str:
        return f"{self.name} {self.before} -> {self.after}"


def differences(
    before: Mapping[str, str], after: Mapping[str, str], unset: str = "(unset)"
) -> list[Difference]:
    return [
        Difference(name, before.get(name, unset), after.get(name, unset))
        for name in sorted(before.keys() | after.keys())
        if before.get(name) != after.get(name)
    ]


def changes(before: Mapping[str, str], after: Mapping[str, str]) -> list[Difference]:
    """Compares conditions: one that either side does not know has not changed."""
    changed = (name for name, value in before.items() if after.get(name, value) != value)
    return [Difference(name, before[name], after[name]) for name in changed]
