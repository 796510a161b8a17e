"""Calculates with values that may be unknown. A result that needs an unknown value is None."""

from collections.abc import Mapping


def known(values: Mapping[str, float | None]) -> dict[str, float]:
    return {name: value for name, value in values.items() if value is not None}


def scaled(value: float | None, factor: float | None) -> float | None:
    return None if value is None or factor is None else value * factor


def share(total: float | None, among: float | None) -> float | None:
    return total / among if total is not None and among else None


def added(first: float | None, second: float | None) -> float | None:
    return None if first is None or second is None else first + second
