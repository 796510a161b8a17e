"""Builds the rows and series of the tables by hand."""

from servemake.formats.imports import Setup
from servemake.metrics.tables import INTERACTIVITY, THROUGHPUT, Row, Series, Workload


def row(throughput, concurrency=1, speed=50.0, isl=8, status="valid", **values):
    values |= {THROUGHPUT: throughput, INTERACTIVITY: speed, "tpot_p50_ms": 1000 / speed}
    return Row(
        workload=Workload(isl=isl, osl=8), concurrency=concurrency, status=status, values=values
    )


def series(*rows, name="a", **setup):
    return Series(name=name, setup=Setup(**{"model": "m"} | setup), rows=list(rows))
