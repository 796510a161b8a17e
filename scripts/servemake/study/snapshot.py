"""A snapshot holds what results/ had at one moment, indexed by deployment, point and recipe."""

from collections import defaultdict
from functools import cache

from servemake.formats.keys import point_key
from servemake.formats.points import Point
from servemake.formats.results import JobRecord, RecipeRecord
from servemake.store import recipe_paths
from servemake.store.attempts import Attempt, AttemptIndex
from servemake.store.history import read_histories
from servemake.store.layout import Layout
from servemake.study.login_view import LoginView


class Snapshot:
    def __init__(self, layout: Layout, index: AttemptIndex, login: LoginView) -> None:
        self.layout, self.login = layout, login
        self.histories = read_histories(layout)
        self.point_key = cache(point_key)
        self.attempt = cache(index.get)
        by_selector = defaultdict(list)
        found = (record for history in self.histories.values() for record in history.recipes)
        for record in sorted(found, key=lambda record: record.recorded_at):
            by_selector[recipe_paths.reveal(layout, record.selector)].append(record)
        # Each launched version of each recipe, oldest first.
        self.records: dict[str, list[RecipeRecord]] = dict(by_selector)

    def attempts(self, deployment_key: str, point: Point) -> list[Attempt]:
        """Returns a point's attempts, oldest first. A damaged one is kept if it may be the last."""
        if not (by_point := self.histories[deployment_key].attempts):
            return []
        stored = by_point.get(self.point_key(deployment_key, point), ())
        numbered = [(number, self.attempt(file)) for number, file in sorted(stored)]
        readable = sorted((one for _, one in numbered if one.job), key=lambda one: one.at)
        return readable + [last for _, last in numbered[-1:] if not last.job]

    def records_on(self, selector: str, cluster: str) -> list[RecipeRecord]:
        return [r for r in self.records.get(selector, ()) if r.deployment.cluster == cluster]

    def is_measured(self, record: RecipeRecord) -> bool:
        key = record.deployment.key
        stored = self.histories[key].attempts
        return any(self.point_key(key, point) in stored for point in record.points)

    def jobs_of(self, selector: str, key: str, partition: str | None) -> list[JobRecord]:
        """Returns a deployment's jobs, less those that another recipe ran on another partition."""
        own = self.records.get(selector, ())

        def is_own(job: JobRecord) -> bool:
            if None in (job.partition, partition) or job.partition == partition:
                return True
            # The recipe has moved. It keeps what was measured until it was last recorded there.
            return any(
                r.partition == job.partition and job.submitted_at <= r.recorded_at for r in own
            )

        return list(filter(is_own, self.histories[key].jobs))
