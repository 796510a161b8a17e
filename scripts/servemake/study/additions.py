"""Adds the config's accuracy checks, search, repeats and profiling to each recipe."""

from collections.abc import Iterator
from dataclasses import replace as replace_recipe
from typing import Annotated

from msgspec import Struct
from msgspec.structs import replace

from servemake.checks.settings import CheckSettings
from servemake.errors import suggestion
from servemake.formats.points import Eval, Needle, Point, Search
from servemake.metrics.settings import ReportSettings, Slo
from servemake.planning.benchmark import accuracy, workloads
from servemake.planning.benchmark.profiling import default_profiling
from servemake.planning.plan import Plan
from servemake.planning.planner import plan
from servemake.recipes.recipe import Recipe, Spec
from servemake.recipes.schema.benchmark import Profiling
from servemake.recipes.schema.goals import Accuracy, SearchGoal
from servemake.recipes.schema.site import Site, doc


# These are the config's keys that change plans. `Settings` has the others.
class AddingSettings(ReportSettings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    accuracy: Annotated[
        Accuracy, doc("Accuracy checks for every recipe that does not set its own.")
    ] = Accuracy()
    gsm8k_data: Annotated[
        str | None, doc("A folder with GSM8K's test.jsonl and train.jsonl. Default: the hub.")
    ] = None
    search: Annotated[
        bool | SearchGoal, doc("Searches in place of the recipes' lists of concurrencies.")
    ] = False
    repeats: Annotated[
        int, doc("Measurements of each point, where a recipe asks for fewer.", ge=1, le=100)
    ] = 1
    profiling: Annotated[
        Profiling, doc("What `snakemake profile` does with a recipe that has no `profiling`.")
    ] = Profiling()
    checks: Annotated[CheckSettings, doc("What `check` and the workflow look for.")] = (
        CheckSettings()
    )


class Additions(Struct, frozen=True, kw_only=True):
    accuracy: Accuracy = Accuracy()
    gsm8k_data: str | None = None
    search: bool | SearchGoal = False
    repeats: int = 1
    slos: tuple[Slo, ...] = ReportSettings().slos
    checks: CheckSettings = CheckSettings()  # they tell which combinations are impossible
    image: str | None = None  # in place of the one that each recipe names
    profiling: Profiling | None = None  # set when the call is for profiles

    @classmethod
    def of(cls, settings: AddingSettings, *, profile: bool) -> "Additions":
        return cls(
            accuracy=settings.accuracy,
            gsm8k_data=settings.gsm8k_data,
            search=settings.search,
            repeats=settings.repeats,
            slos=settings.slos,
            checks=settings.checks,
            profiling=settings.profiling if profile else None,
        )

    def plan(self, recipe: Recipe, site: Site) -> Plan:
        recipe = self.amended(recipe)
        planned = plan(recipe, site)
        points = [new for point in planned.points for new in self._for_each_slo(point, recipe)]
        is_profiled = recipe.spec.profiling.type != "none"
        if points and not (is_profiled or planned.deployment.faked_work or planned.client_serves):
            own = set(map(kind_of_addition, points))
            added = accuracy.accuracy_points(self.accuracy, accuracy.context_length(recipe))
            points += [point for point in added if kind_of_addition(point) not in own]
        return replace(planned, points=tuple(points))

    def with_image(self, recipe: Recipe) -> Recipe:
        if not self.image:
            return recipe
        return replace_recipe(recipe, spec=_on_image(recipe.spec, self.image))

    def amended(self, recipe: Recipe) -> Recipe:
        spec, benchmark = self.with_image(recipe).spec, recipe.spec.benchmark
        benchmark = replace(benchmark, repeats=max(benchmark.repeats, self.repeats))
        if not benchmark.search and workloads.is_closed_loop(benchmark):
            searching = replace(benchmark, search=self.search)
            benchmark = benchmark if searching.searches_length and recipe.dataset else searching
        if self.profiling and spec.profiling.type == "none":
            spec = replace(spec, profiling=default_profiling(recipe, self.profiling))
        return replace_recipe(recipe, spec=replace(spec, benchmark=benchmark))

    def _for_each_slo(self, point: Point, recipe: Recipe) -> Iterator[Point]:
        if not isinstance(point, Search) or point.goal == "frontier":
            yield point
            return
        asked = recipe.spec.benchmark.search
        name = asked.slo if isinstance(asked, SearchGoal) else ""
        slos = [slo for slo in self.slos if name in ("", slo.name)]
        if not slos:
            hint = suggestion(name, (slo.name for slo in self.slos))
            cause = f"the search needs the SLO `{name}` among the config's `slos`. {hint}"
            raise recipe.error(cause, "benchmark", "search")
        yield from (replace(point, limits=tuple(slo.limits)) for slo in slos)


def _on_image(spec: Spec, image: str) -> Spec:
    """The workers get the image, and so does a frontend that named the same one as they did."""
    roles = {name: getattr(spec.roles, name) for name in spec.roles.__struct_fields__}
    theirs = {spec.model.container, *(role.container for role in roles.values() if role)}
    frontend = spec.frontend
    if frontend.container_image in theirs:
        frontend = replace(frontend, container_image=None)
    return replace(
        spec,
        model=replace(spec.model, container=image),
        roles=replace(spec.roles, **{n: replace(r, container=None) for n, r in roles.items() if r}),
        frontend=frontend,
    )


def kind_of_addition(point: Point) -> str | None:
    """Names the accuracy check or search that a point is. It returns None for any other point."""
    if isinstance(point, Eval):
        return point.task
    return type(point).__name__ if isinstance(point, Needle | Search) else None
