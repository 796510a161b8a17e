"""Defines the rules' input functions. Each also marks its rule's files if they are stale."""

from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any

from servemake.errors import InputError
from servemake.store.layout import Layout, job_name
from servemake.workflow.call import Call, plain_errors

UNKNOWN_PLOT = "<TBD>"  # Snakemake's word for what only a checkpoint will tell


def _input(function: Callable[[Any, Any], Iterable[Path]]) -> Callable[[Any, Any], list[str]]:
    @wraps(function)
    def as_text(self: Any, wildcards: Any) -> list[str]:
        with plain_errors():
            self._check_folder(wildcards.get("results"))
            return list(map(str, function(self, wildcards)))

    return as_text


class Inputs:
    def __init__(self, call: Call, checkpoints: Any) -> None:
        self._call, self._checkpoints = call, checkpoints
        self._mark_stale = call.snakemake.mark_stale

    @property
    def _layout(self) -> Layout:
        return self._call.study.layout

    @_input
    def report(self, wildcards: Any) -> list[Path]:
        return [self._layout.report]

    @_input
    def recipe_files(self, wildcards: Any) -> list[Path]:
        launching = self._call.launching
        if wildcards.job in launching.jobs:
            self._mark_stale([self._layout.job(wildcards.job).scripts])
        return launching.recipe_files(wildcards.job)

    @_input
    def jobs_of_recipe(self, wildcards: Any) -> list[Path]:
        call = self._call
        selector = call.metrics.selector(wildcards.recipe)
        if wildcards.recipe in call.metrics.stale:
            self._mark_stale([self._layout.metrics_file(wildcards.recipe)])
        self._mark_stale(due := call.launching.markers_of_recipe(selector))
        return due

    @_input
    def past_jobs_of_recipe(self, wildcards: Any) -> list[Path]:
        """A job that has ended never runs again, so only a picture of the graph needs it."""
        call = self._call
        if call.execution or not call.measures:
            return []
        records = call.snapshot.records.get(call.metrics.selector(wildcards.recipe), [])
        jobs = call.snapshot.histories[records[-1].deployment.key].jobs if records else []
        ended = [job_name(job.id) for job in jobs if not job.is_open]
        is_here = (name for name in ended if self._layout.job(name).progress.exists())
        return [call.launching.marker(name) for name in is_here if call.launching.has_spec(name)]

    @_input
    def jobs_of_round(self, wildcards: Any) -> list[Path]:
        launching, number = self._call.launching, int(wildcards.round)
        markers = launching.markers_of_round(number)
        self._mark_stale([*markers, launching.round_file(number)])
        return markers

    @_input
    def rounds(self, wildcards: Any) -> list[Path]:
        """The graph grows by a round for as long as the last one leaves something to do."""
        launching, files = self._call.launching, list[Path]()
        if self._call.hides_graph:
            return files
        for number, planned in enumerate(launching.rounds.so_far, 1):
            if planned.has_work:
                self._checkpoints.round.get(results=wildcards.results, round=number)
                files.append(launching.round_file(number))
        return files

    @_input
    def metrics_files(self, wildcards: Any) -> list[Path]:
        call = self._call
        call.metrics.include(s.variant for job in call.launching.jobs.values() for s in job.states)
        if not call.has_fresh_tables:
            self._mark_stale(call.report.tables.files)
        # Snakemake takes a millisecond for each job, so it gets none that is neither run nor shown.
        is_settled = call.acts and call.has_fresh_tables and not call.snakemake.picks_rules
        if is_settled or call.hides_graph:
            return []
        return list(map(self._layout.metrics_file, call.metrics.selectors))

    @_input
    def tables_of_plot(self, wildcards: Any) -> list[Path]:
        report = self._call.report
        if not self._knows_plots() or not report.has_fresh_plot(wildcards.plot):
            self._mark_stale(self._layout.plot_files(wildcards.plot))
        return [self._layout.tables]

    @_input
    def plots(self, wildcards: Any) -> list[Path]:
        report, names = self._call.report, [UNKNOWN_PLOT]
        if self._knows_plots() or report.plots:
            names = list(report.plots)
        if not report.has_fresh_page():
            self._mark_stale(report.page.files)
        return [self._layout.plot_files(name)[0] for name in names]

    def _knows_plots(self) -> bool:
        """A call that acts waits here for new tables. Any other shows the plots of the last."""
        call = self._call
        if call.acts and not call.has_fresh_tables:
            self._checkpoints.tables.get(results=str(self._layout.root))
        return call.acts or call.has_fresh_tables

    def _check_folder(self, results: str | None) -> None:
        if results and results != str(self._layout.root):
            wanted = "true" if "rehearsal" in results else "false"
            raise InputError(f"The files of {results}/ are made with --config rehearse={wanted}.")
