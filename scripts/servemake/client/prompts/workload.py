"""Chooses the kind of requests that a point asks for."""

from servemake.client.prompts.requests import FileRequests, RandomRequests, RequestStyle
from servemake.client.prompts.trace_requests import TraceRequests
from servemake.formats.points import Load


def make_workload(
    point: Load, style: RequestStyle, salt: str, *, warmup: bool = False, run_number: int = 0
) -> RandomRequests:
    kind = TraceRequests if point.trace else FileRequests if point.dataset else RandomRequests
    return kind(point, style, salt, warmup=warmup, run_number=run_number)
