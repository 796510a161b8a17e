"""The only module that reaches into Snakemake. pyproject.toml pins the versions it was tested with.

Each attribute is checked before it is used, so that another version fails with a plain message.
"""

import io
import logging
import sys
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, chdir, redirect_stderr
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import snakemake

from servemake.errors import InputError

PSEUDO_EXECUTORS = ("dryrun", "touch")


@dataclass(frozen=True)
class Execution:
    """Snakemake is about to run the graph, or to pretend that it does."""

    executor: str
    is_dry_run: bool
    hides_graph: bool  # a dry run that prints nothing about Snakemake's own jobs
    sbatch_options: dict[str, str] = field(default_factory=dict)


class Snakemake:
    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        self.hides_errors = False

    @property
    def targets(self) -> list[str]:
        return sorted(map(str, _get(self._workflow, "dag_settings.targets")))

    @property
    def forced_rules(self) -> list[str]:
        return sorted(map(str, _get(self._workflow, "dag_settings.forcerun")))

    @property
    def picks_rules(self) -> bool:
        """Whether an option forces rules or stops at some, so that they must be in the graph."""
        options = ("forcerun", "forceall", "until", "omit_from")
        return any(_get(self._workflow, f"dag_settings.{option}") for option in options)

    @property
    def most_jobs(self) -> int | None:
        """The value of --jobs."""
        jobs: int | None = _get(self._workflow, "resource_settings.nodes")
        return jobs

    def resources_set_for(self, rule: str) -> list[str]:
        return list(
            _get(self._workflow, "resource_settings.overwrite_resources").get(rule, {}).keys()
        )

    def limit_resource(self, name: str, most: int) -> None:
        _get(self._workflow, "register_resource")(name, most)

    def mark_stale(self, files: Iterable[Path | str]) -> None:
        """Snakemake goes by dates. This has it rebuild files whose content is out of date."""
        _get(self._workflow, "dag.forcefiles").update(map(str, files))

    def queued_job(self) -> list[str] | None:
        """Returns the results folder and name of the job that 0.1.0 left Snakemake to start."""
        if not _get(self._workflow, "remote_exec"):
            return None
        wanted = (word for word in sys.argv if word.startswith("cluster_job:"))
        pairs = next(wanted, "").partition(":")[2].split(",")
        values = dict(pair.partition("=")[::2] for pair in pairs)
        return [values["results"], values["job"]] if "job" in values else None

    def around_execution(
        self, own_rules: Iterable[str], context: Callable[[Execution], AbstractContextManager[int]]
    ) -> None:
        """Runs the graph inside a context, which gives the number of jobs that may wait at once."""
        workflow, rules = self._workflow, frozenset(own_rules)
        execute = _get(workflow, "execute")

        def execute_in_context(*, executor_plugin: Any, executor_settings: Any, **rest: Any) -> Any:
            name = _get(executor_plugin, "name")
            is_dry_run = name in PSEUDO_EXECUTORS
            hides_graph = name == "dryrun" and not (self._prints_graph() or self.picks_rules)
            if is_dry_run:
                name, sbatch_options = self._intended_executor(), {}
            else:
                given = {k: getattr(executor_settings, k, None) for k in ("qos", "reservation")}
                sbatch_options = {option: value for option, value in given.items() if value}
            self._keep_chatter_in_the_log(is_dry_run)
            with context(Execution(name, is_dry_run, hides_graph, sbatch_options)) as waiting:
                if not is_dry_run:
                    self._run_rules_in_threads(rules, waiting)
                    # Our rules submit their own jobs, so a cluster executor would only idle.
                    if all(rule.name in rules or rule.norun for rule in workflow.rules):
                        executor_plugin, executor_settings = _local_executor(), None
                return execute(
                    executor_plugin=executor_plugin, executor_settings=executor_settings, **rest
                )

        workflow.execute = execute_in_context

    def _run_rules_in_threads(self, rules: frozenset[str], waiting: int) -> None:
        from snakemake.jobs import Job

        workflow = self._workflow
        _set(workflow, "execution_settings.use_threads", True)
        # The thread pool is sized by the cores, and a job that waits needs a thread but no core.
        cores = _get(workflow, "resource_settings.cores") or 1
        _set(workflow, "resource_settings.cores", cores + waiting)
        _set(workflow, "scheduling_settings.max_jobs_per_timespan", None)
        # Our rules replace their files atomically. Deleting them first, or after an error, would
        # lose the last report, and would pull them from under a second call.
        for method in ("remove_existing_output", "cleanup"):
            _set(Job, method, _sparing(rules, _get(Job, method)))

    def _intended_executor(self) -> str:
        """A dry run is not told its executor, so the arguments are read again."""
        if not is_command_line():
            return "local"
        from snakemake.cli import parse_args

        with chdir(_get(self._workflow, "workdir_init")), redirect_stderr(io.StringIO()):
            return str(parse_args(sys.argv[1:])[1].executor or "local")

    def _prints_graph(self) -> bool:
        """The default profile silences the table of jobs. These options bring it, or more, back."""
        output = _get(self._workflow, "output_settings")
        is_quiet = "progress" in map(str, _get(output, "quiet") or ())
        options = ("verbose", "printshellcmds", "log_handler_settings")
        return not is_quiet or any(_get(output, option) for option in options)

    def _keep_chatter_in_the_log(self, is_dry_run: bool) -> None:
        """The terminal gets Snakemake's errors and warnings. --verbose and -p show the rest."""
        from snakemake.common import NOTHING_TO_BE_DONE_MSG

        output = _get(self._workflow, "output_settings")
        if _get(output, "verbose") or _get(output, "printshellcmds"):
            return

        def is_shown(record: logging.LogRecord) -> bool:
            if record.levelno >= logging.WARNING:
                return not self.hides_errors
            is_summary = is_dry_run and str(getattr(record, "event", "")) == "run_info"
            return is_summary or record.msg == NOTHING_TO_BE_DONE_MSG

        for handler in logging.getLogger("snakemake.logging").handlers:
            if handler.name == "DefaultStreamHandler":
                handler.addFilter(is_shown)


def is_command_line() -> bool:
    return "snakemake" in Path(sys.argv[0]).parts[-2:] if sys.argv else False


def rule_error(message: str) -> Exception:
    """Returns an error that Snakemake reports without a traceback."""
    from snakemake_interface_common.exceptions import WorkflowError

    return WorkflowError(message)


def _local_executor() -> Any:
    from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

    return ExecutorPluginRegistry().get_plugin("local")


def _sparing(rules: frozenset[str], delete: Callable[..., Any]) -> Callable[..., Any]:
    async def delete_unless_ours(job: Any, *arguments: Any) -> None:
        if job.rule.name not in rules:
            await delete(job, *arguments)

    return delete_unless_ours


def _get(owner: Any, path: str) -> Any:
    for name in path.split("."):
        if not hasattr(owner, name):
            raise InputError(
                f"servemake does not work with Snakemake {snakemake.__version__}, which lacks "
                f"`{path}`. Install servemake again, to get a version that it was tested with."
            )
        owner = getattr(owner, name)
    return owner


def _set(owner: Any, path: str, value: object) -> None:
    _get(owner, path)
    parents, _, name = path.rpartition(".")
    setattr(_get(owner, parents) if parents else owner, name, value)
