"""Serves the `metrics` rule, which writes a file in results/metrics/ for each recipe."""

from collections.abc import Iterable
from functools import cached_property, partial

from servemake.errors import InputError, suggestion
from servemake.metrics.parallel import processes_for, spread
from servemake.store.history import read_history
from servemake.store.metrics_files import ATTEMPTS_PER_PROCESS, metrics_key, stored_key
from servemake.study.catalog import Variant
from servemake.study.inventory import launched_variants, metrics_names, stored_files
from servemake.study.snapshot import Snapshot
from servemake.study.study import Study


class Metrics:
    def __init__(self, study: Study, snapshot: Snapshot, launching: list[Variant]) -> None:
        self._study, self._snapshot = study, snapshot
        variants = launched_variants(study.catalog, snapshot) | {v.selector: v for v in launching}
        self._keys = {selector: variant.deployment.key for selector, variant in variants.items()}
        self.selectors = {n: s for s, n in metrics_names(snapshot, variants.values()).items()}

    @cached_property
    def stale(self) -> dict[str, int]:
        """The number of stored attempts of each recipe whose file is out of date."""
        layout, settings = self._study.layout, self._study.settings.for_metrics
        stale = {}
        for name, selector in self.selectors.items():
            stored = stored_files(self._snapshot, selector, self._keys.get(selector))
            if stored_key(layout.metrics_file(name)) != metrics_key(layout, stored, settings):
                stale[name] = len(stored)
        return stale

    def include(self, variants: Iterable[Variant]) -> None:
        """Adds the recipes that a later round launches for the first time."""
        if new := [variant for variant in variants if variant.selector not in self._keys]:
            self._keys |= {variant.selector: variant.deployment.key for variant in new}
            names = metrics_names(self._snapshot, new)
            self.selectors = {names[v.selector]: v.selector for v in new} | self.selectors

    def selector(self, name: str) -> str:
        if name not in self.selectors:
            hint = suggestion(name, self.selectors)
            raise InputError(f"No measured or selected recipe is called {name}. {hint}")
        return self.selectors[name]

    def write(self, name: str) -> None:
        from servemake.metrics.recipe_metrics import write_metrics

        layout, selector = self._study.layout, self.selectors[name]
        records = self._snapshot.records.get(selector, ())
        keys = {self._keys.get(selector), *(record.deployment.key for record in records)}
        stored = [f for key in sorted(filter(None, keys)) for f in read_history(layout, key).files]
        processes = processes_for(sum(self.stale.values()), ATTEMPTS_PER_PROCESS)
        write = partial(write_metrics, layout, self._study.settings.for_report)
        for attempt in spread(write, [(name, stored)], processes)[0]:
            self._study.attempts.add(attempt)
