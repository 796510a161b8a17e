"""Names each kind of point in a few words, for messages and reports."""

from pathlib import PurePosixPath

from servemake.formats.points import Command, Eval, Load, Needle, Point, Profile, Search


def label(point: Point) -> str:
    match point:
        case Load():
            return f"{_lengths(point)} at concurrency {point.concurrency}{_repeat(point)}"
        case Needle():
            return f"needle at {point.depth}% of {point.length} tokens"
        case Eval():
            return PurePosixPath(point.task).name + _repeat(point)
        case Search():
            return f"search of {_lengths(point.load)} for {goal(point)}"
        case Profile():
            return f"{point.profiler} profile of {label(point.load)}"
        case Command():
            return point.benchmark_type


def goal(search: Search) -> str:
    if search.goal == "frontier":
        return "the frontier"
    limits = (f"{latency.upper()} p{rank} <= {ms:g} ms" for latency, rank, ms in search.limits)
    return " and ".join(limits) or "the config's SLOs"


def _lengths(point: Load) -> str:
    return f"{point.isl}/{point.osl}" if point.isl else "own prompts"


def _repeat(point: Load | Eval) -> str:
    return f", run {point.repeat + 1}" if point.repeat else ""
