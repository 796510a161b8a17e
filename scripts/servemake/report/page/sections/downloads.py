"""Offers a deployment's recipes as files, each with the command that runs it."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from servemake.formats.points import Load, Point, Search
from servemake.formats.results import Reproduction
from servemake.metrics.tables import Series
from servemake.report.page.sections.context import PageContext


class Download(NamedTuple):
    file: str
    command: str
    recipe: Reproduction


def downloads_of(series: Series, study: PageContext) -> Iterator[Download]:
    stem = re.sub(r"[^\w.+-]+|^[.-]", "_", series.recipe, flags=re.ASCII)[:100]
    recipes = list(series.reproductions)
    if study.tunings:
        recipes = [new for one in recipes for new in _as_measured(one, series.asked)]
    for number, one in enumerate(recipes, 1):
        file = f"{stem}{f'-{number}' * (number > 1)}.yaml"
        config = {"recipes": file} | one.config | ({"rehearse": "true"} if study.rehearsal else {})
        yield Download(
            file, shlex.join(["snakemake", "--config", *map("=".join, config.items())]), one
        )


def _as_measured(stored: Reproduction, asked: tuple[Point, ...]) -> Iterator[Reproduction]:
    """Gives a tuning candidate its measured concurrencies, in one recipe for each input length.

    Its recipe was stored at launch, before the tuner chose them. Any other recipe stays as it is,
    since all of its points were asked for.
    """
    import yaml

    keys = yaml.load(stored.recipe, yaml.CSafeLoader)
    benchmark = keys.get("benchmark", {})
    own = [point for point in asked if _is_asked_by(benchmark, point)]
    levels: dict[int, set[int]] = defaultdict(set)
    for load in (point for point in own if isinstance(point, Load)):
        levels[load.isl].add(load.concurrency)
    has_searched = any(isinstance(point, Search) for point in own)
    searches, listed = benchmark.pop("search", None), _numbers(benchmark.get("concurrencies"))
    if has_searched or all(not searches and one == listed for one in levels.values()):
        yield stored
        return
    for isl, measured in sorted(levels.items()):
        benchmark |= {"concurrencies": sorted(measured)} | ({"isl": isl} if isl else {})
        yield replace(stored, recipe=yaml.safe_dump(keys, sort_keys=False, allow_unicode=True))


def _is_asked_by(benchmark: dict[str, Any], point: Point) -> bool:
    """Tells apart the points of recipes that share a deployment and differ in their workload."""
    if not (load := point.sent_load):
        return False
    if isinstance(point, Search) and point.axis == "isl":
        return bool(benchmark.get("search"))
    is_from_file = load.dataset or load.trace
    has_lengths = load.isl in _numbers(benchmark.get("isl")) and load.osl == benchmark.get("osl")
    has_level = "search" in benchmark or load.concurrency in _numbers(
        benchmark.get("concurrencies")
    )
    return bool((is_from_file or has_lengths) and has_level)


def _numbers(value: object) -> set[int]:
    """Reads a number, a list, or a list that is written as in 4x8x16."""
    return set(map(int, re.findall(r"\d+", str(value))))
