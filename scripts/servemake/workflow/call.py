"""Holds the state of one call of Snakemake. Building the graph only reads; the rules write."""

import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from servemake.analysis.tunings import tuning_lines
from servemake.cluster.launchers.choice import launcher_named
from servemake.dispatch.budget import Budget
from servemake.dispatch.preflight import once, until_slurm_answers
from servemake.dispatch.rounds import Rounds
from servemake.dispatch.submission import Submitter
from servemake.errors import InputError, ServemakeError
from servemake.garbage import collect_garbage_seldom
from servemake.messages import print_message, tolerate_any_locale
from servemake.store.layout import job_name
from servemake.study.agenda import make_agenda
from servemake.study.inventory import metrics_names, take_inventory
from servemake.study.open_jobs import open_jobs
from servemake.study.selection import Selection, select
from servemake.study.snapshot import Snapshot
from servemake.study.study import Study, open_study
from servemake.workflow import arguments
from servemake.workflow.console import (
    budget_lines,
    contest_lines,
    error_lines,
    outcome_lines,
    print_agenda,
    refusal_lines,
)
from servemake.workflow.launching import Launching
from servemake.workflow.live_view import live_view
from servemake.workflow.recipe_metrics import Metrics
from servemake.workflow.reporting import Report
from servemake.workflow.snakemake_internals import Execution, Snakemake, is_command_line, rule_error

RULES = (
    *("launch_scripts", "cluster_job", "adopted_job", "round"),
    *("metrics", "tables", "plot", "report_page"),
)
DEFAULT_MOST_JOBS = 100


@contextmanager
def plain_errors() -> Iterator[None]:
    """Ends the call with one message, where Snakemake would show a traceback."""
    try:
        yield
    except (ServemakeError, OSError) as error:
        print_message(f"error: {error}")
        sys.exit(2)


class Call:
    def __init__(self, workflow: Any, config: Mapping[str, Any]) -> None:
        self.snakemake = Snakemake(workflow)
        if queued := self.snakemake.queued_job():
            os.execv(sys.executable, [sys.executable, "-m", "servemake.job", *queued])
        collect_garbage_seldom()
        tolerate_any_locale()
        self._config = config
        self.execution: Execution | None = None  # None while the graph is only drawn or listed
        self._held = ExitStack()
        self._rule_errors: list[str] = []
        self.snakemake.around_execution(RULES, self._executing)

    @cached_property
    def targets(self) -> list[str]:
        """Snakemake tells them only after it has read the Snakefile."""
        return [os.path.relpath(target) for target in self.snakemake.targets]

    @cached_property
    def study(self) -> Study:
        overrides = arguments.overrides(sys.argv[1:] if is_command_line() else [], self._config)
        return open_study(overrides, profile=arguments.wants_profiles(self.targets))

    @cached_property
    def report(self) -> Report:
        return Report(self.study.layout, self.study.settings.for_report, self._held)

    @property
    def measures(self) -> bool:
        return self.targets != ["report"]

    @property
    def acts(self) -> bool:
        """Whether the rules really run, unlike in a dry run or in a listing of the graph."""
        return bool(self.execution and not self.execution.is_dry_run)

    @property
    def hides_graph(self) -> bool:
        """A plain dry run prints only the agenda, which does not come from Snakemake's graph."""
        return bool(self.execution and self.execution.hides_graph)

    @cached_property
    def launching(self) -> Launching:
        """The first round is decided when the graph is first built."""
        study, execution = self.study, self.execution
        name = arguments.launcher_name(self.snakemake, execution.executor if execution else "local")
        if name == "ssh" and not study.site.hosts:
            raise InputError("--profile ssh needs hosts in the site file.", study.site_file)
        submitter = Submitter(study)
        self._held.callback(submitter.close)
        rounds = Rounds(study, self._selection, launcher_named(name, study.site), None)
        if study.settings.budget:
            rounds.budget = Budget(study.settings.budget)
        if execution:
            waiting = until_slurm_answers(print_message, submitter.interrupted)
            rounds.retry = waiting if self.acts else once
            rounds.directives = execution.sbatch_options
        # A job that ends between these two reads counts as open, and so is not launched again.
        jobs = open_jobs(study.layout) if self.measures else []
        launching = Launching(rounds, submitter)
        launching.add(rounds.plan_next(self.snapshot, jobs))
        return launching

    @cached_property
    def snapshot(self) -> Snapshot:
        return self.study.snapshot()

    @cached_property
    def metrics(self) -> Metrics:
        first = self.launching.rounds.so_far[0]
        due = [state.variant for job in first.jobs.values() for state in job.states]
        return Metrics(self.study, self.snapshot, due + [s.variant for s in first.agenda if s.live])

    @cached_property
    def has_fresh_tables(self) -> bool:
        is_settled = not self.launching.rounds.so_far[0].has_work and not self.metrics.stale
        return is_settled and self.report.has_fresh_tables(
            take_inventory(self.study, self.snapshot)
        )

    def write_tables(self) -> None:
        self.report.write_tables(partial(take_inventory, self.study))
        self.study.save_caches()

    @contextmanager
    def running(self, log: str) -> Iterator[None]:
        """Surrounds the body of a rule."""
        try:
            yield
        except (ServemakeError, OSError) as error:
            self.snakemake.hides_errors = True
            self._rule_errors.append(str(error))
            with suppress(OSError):
                Path(log).write_text(f"{error}\n", "utf-8")
            raise rule_error(str(error)) from None

    def handle_interrupts(self) -> None:
        """The first Ctrl-C cancels the jobs, and the call goes on to report what they measured."""
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._held.callback(signal.signal, number, signal.signal(number, self._interrupt))

    @cached_property
    def _selection(self) -> Selection:
        if not self.measures:
            return Selection([], set(), [], [])
        study = self.study
        selection = select(study.settings, study.catalog)
        if self.execution and study.unused_site_keys:
            keys = ", ".join(study.unused_site_keys)
            print_message(f"note: {study.site_file}: no effect here: {keys}")
        for kind, errors in (("skipped", selection.skipped), ("error", selection.errors)):
            if self.execution or not selection.variants:
                for line in error_lines(kind, errors):
                    print_message(line)
        if not selection.variants:
            sys.exit(2)
        arguments.check_filters(self._config, selection.variants)
        if self._asks_only_for(study.layout.metrics):
            names, asked = metrics_names(self.snapshot, selection.variants), self.targets
            files = {s: str(study.layout.metrics_file(name)) for s, name in names.items()}
            return replace(
                selection, variants=[v for v in selection.variants if files[v.selector] in asked]
            )
        return selection

    def _asks_only_for(self, folder: Path) -> bool:
        return bool(self.targets) and all(Path(t).is_relative_to(folder) for t in self.targets)

    @contextmanager
    def _executing(self, execution: Execution) -> Iterator[int]:
        self.execution = execution
        most_jobs = min(self.snakemake.most_jobs or DEFAULT_MOST_JOBS, 1000)
        with self._held:
            with plain_errors():
                arguments.check_forced_rules(self.snakemake)
                self._begin(most_jobs)
            try:
                yield most_jobs + DEFAULT_MOST_JOBS
            except Exception:
                if not self._rule_errors:
                    raise
        for error in dict.fromkeys(self._rule_errors):
            print_message(f"error: {error}")
        if self._rule_errors:
            sys.exit(2)
        if self.acts and (status := self._finish()):
            sys.exit(status)

    def _begin(self, most_jobs: int) -> None:
        first = self.launching.rounds.so_far[0]
        self.snakemake.limit_resource("held_nodes", self.launching.node_limit)
        self.snakemake.limit_resource("own_jobs", most_jobs)
        self.snakemake.limit_resource("adopted_jobs", DEFAULT_MOST_JOBS)
        for history in self.snapshot.histories.values():
            for error in history.damaged:
                print_message(f"warning: {error}")
        if self.measures and not self._asks_only_for(self.study.layout.jobs):
            for line in contest_lines(first, self.study, lists_candidates=not self.acts):
                print(line)
            print_agenda(first)
        if self.acts and first.has_work:
            self._held.enter_context(live_view(self.launching.live_rows, self.launching.relay))
        if self._selection.errors and not self.acts:  # a dry run is there to find them
            raise InputError("Not every recipe can be planned. A real run measures the others.")

    def _finish(self) -> int:
        """Says how the recipes fared, and returns the call's exit status."""
        launching, layout = self.launching, self.study.layout
        self.study.save_caches()
        rounds = launching.rounds.so_far
        launched = {
            name for name, claim in launching.submitter.claims.items() if claim.is_submitted
        }
        agenda = rounds[-1].agenda
        if launched and rounds[-1].jobs:  # the call was interrupted, or ended before its round did
            agenda = make_agenda(self._selection.variants, self.study.snapshot(), [])
        refused = [
            job for one in rounds for job in (*one.refused, *one.jobs.values()) if job.refusal
        ]
        tunings = rounds[-1].tuning.tunings if rounds[-1].tuning else []
        for line in (
            *error_lines("not measured", self._selection.errors),
            *refusal_lines(refused),
            *outcome_lines(agenda),
            *(line for tuning in tunings for line in tuning_lines(tuning, layout.root)),
            *budget_lines(launching.rounds.budget, rounds[-1].deferred),
        ):
            print_message(line)
        if arguments.wants_profiles(self.targets):
            print_message(f"Traces: {layout.jobs.absolute()}")
        elif layout.report.exists() and self.report.has_fresh_page():
            print_message(f"Report: {layout.report.absolute()}")
        if launching.submitter.interrupted.is_set():
            return 130
        ran = launched | launching.adopted.keys()
        failed = (
            s for s in agenda if s.failure and (not s.launches or job_name(s.failure.id) in ran)
        )
        # A candidate that fails is a finding of the tuning, and no failure of the call.
        return int(
            any(not state.variant.tuning for job in refused for state in job.states)
            or any(not state.variant.tuning for state in failed)
            or any(not t.winners and t.state != "budget" for t in tunings)
            or bool(self._selection.errors)
        )

    def _interrupt(self, number: int, _: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        launching = self.launching
        if launching.jobs or launching.adopted:
            print_message("Cancelling the jobs. The report will show what they have measured.")
        launching.submitter.interrupted.set()
        adopted = [job.claim for job in launching.adopted.values()]
        threading.Thread(target=launching.submitter.cancel_jobs, args=[adopted]).start()
