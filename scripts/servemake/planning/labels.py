"""A point in a few words."""

from servemake.planning.points import Load, Point


def label(point: Point) -> str:
    if not isinstance(point, Load):
        return point.benchmark_type
    lengths = f"{point.isl}/{point.osl}" if point.isl else "own prompts"
    repeat = f", repeat {point.repeat}" if point.repeat else ""
    return f"{lengths} at concurrency {point.concurrency}{repeat}"
