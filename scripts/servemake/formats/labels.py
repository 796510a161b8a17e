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
        case Search(goal="length", load=load):
            where = f"{load.osl} out at concurrency {load.concurrency}"
            return f"search of the longest input, {where}, for {goal(point)}"
        case Search():
            return f"search of {_lengths(point.load)} for {goal(point)}"
        case Profile():
            return f"{point.profiler} profile of {label(point.load)}"
        case Command():
            return point.benchmark_type + (f" at concurrency {point.level}" if point.level else "")


def goal(search: Search) -> str:
    if search.goal == "frontier":
        return "the frontier"
    limits = (f"{latency.upper()} p{rank} <= {ms:g} ms" for latency, rank, ms in search.limits)
    return " and ".join(limits) or "the config's SLOs"


def answer(search: Search, found: list[int]) -> str:
    if not found:
        return "nothing"
    if search.axis == "isl":
        return f"{found[0]:,} input tokens"
    return f"concurrency {', '.join(map(str, found))}"


def ending(search: Search, ended_by: str) -> str:
    """Says why a search went no further. It follows the answer."""
    percent = f"{search.tolerance * 100:g}%"
    if search.axis == "isl":
        return {
            "tolerance": f"as an input at most {percent} longer missed",
            "highest": "where the context or max_isl ended it",
            "lowest": f"as even {search.lowest:,} input tokens miss it",
            "invalid": "as longer inputs were refused, invalid or crashed",
        }[ended_by]
    return {
        "tolerance": f"to within {percent}",
        "highest": "where max_concurrency ended it",
        "lowest": f"as even concurrency {search.lowest} misses it",
        "invalid": "as the points above were invalid or crashed",
    }[ended_by]


def _lengths(point: Load) -> str:
    return f"{point.isl}/{point.osl}" if point.isl else "own prompts"


def _repeat(point: Load | Eval) -> str:
    return f", run {point.repeat + 1}" if point.repeat else ""
