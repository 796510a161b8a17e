"""One call of Snakemake. The rules wire files together and ask this for everything else."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from servemake.cluster.programs import run_program
from servemake.cluster.slurm import directives
from servemake.errors import InputError, LaunchError, ServemakeError
from servemake.job.supervisor import CONTROLLER_VARIABLE
from servemake.messages import print_message
from servemake.store.locks import try_lock
from servemake.study.launches import PYTHON
from servemake.study.open_jobs import OpenJob, open_jobs, record_of, settle_ended
from servemake.study.reruns import Reruns
from servemake.study.settings import read_settings
from servemake.study.study import Study
from servemake.study.submission import render
from servemake.workflow.console import Relay, outcome_lines
from servemake.workflow.decision import Decision, decide
from servemake.workflow.executor import adjust, python_command
from servemake.workflow.invocation import Call, read_invocation
from servemake.workflow.quiet import quieten_snakemake
from servemake.workflow.stages import Stages

SIMULATED_NODES_AT_ONCE = 8
ADOPTED_POLL_S = 5


def open_controller(workflow: Any, config: Mapping[str, Any]) -> "Controller | None":
    """A compute node reads the Snakefile too, hours later. There it needs only its order."""
    if not workflow.is_main_process:
        sys.executable = python_command(PYTHON)  # no hook reaches the executor there
        return None
    if "--verbose" not in sys.argv:
        quieten_snakemake()
    # A large study is millions of small objects that stay, and that need no collecting.
    gc.set_threshold(100_000)
    try:
        controller = Controller(read_invocation(sys.argv[1:], config))
    except (ServemakeError, OSError) as error:
        print_message(f"error: {error}")
        sys.exit(2)
    workflow.register_resource("held_nodes", controller.capacity)
    return controller


class Controller:
    def __init__(self, invocation: Call) -> None:
        self.study = study = Study(
            read_settings(invocation.overrides), invocation.launcher, profile=invocation.profiles
        )
        self.stages = Stages(study)
        self._invocation = invocation
        self._decision = Decision()
        self._interrupted = threading.Event()
        self._relay: Relay | None = None
        if invocation.launcher == "ssh" and not study.site.hosts:
            raise InputError("--profile ssh needs hosts in the site file.", study.site_file)
        if invocation.measures and invocation.acts:
            self._lock = try_lock(study.layout.jobs / ".controller")
            if not self._lock:
                raise InputError("Another Snakemake is measuring here. Wait for it, or end it.")
        if invocation.measures:
            self._decision = decide(study, invocation)
        self.launches, self.adopted = self._decision.launches, self._decision.adopted
        for history in study.ledger.histories.values():
            for error in history.damaged:
                print_message(f"warning: {error}")
        if invocation.acts:
            # Snakemake runs its closing hooks only if it has something to do.
            if self._decision.leaves_undone or not self.stages.is_current():
                self.stages.inventory.unlink(missing_ok=True)
            elif not self.markers():
                self._say_where()
            study.save_caches()

    @property
    def capacity(self) -> int:
        site, launcher = self.study.site, self.study.launcher
        if launcher.is_local:
            return SIMULATED_NODES_AT_ONCE
        return min(site.max_nodes or 10**6, len(site.hosts) if not launcher.shares_files else 10**6)

    def markers(self) -> list[str]:
        work = self.study.layout.work
        done = [f"{work}/jobs/{job}.measured" for job in self.launches]
        return done + [f"{work}/jobs/{job}.adopted" for job in self.adopted]

    def recipe_files(self, job: str) -> list[Path]:
        files = {file for recipe in self.launches[job].recipes for file in recipe.source_files}
        return sorted(filter(Path.exists, files))

    def resources(self, job: str) -> dict[str, Any]:
        spec = (self.launches.get(job) or self.adopted[job]).spec
        deployment, allocation = spec.launch.plan.deployment, spec.launch.plan.allocation
        is_alone = spec.launch.launcher.is_local and not deployment.simulated
        held = {"held_nodes": self.capacity if is_alone else min(deployment.nodes, self.capacity)}
        if not spec.launch.launcher.has_scheduler or job in self.adopted:
            return held
        return held | {
            # slurm_extra's --mem overrides it; without one the executor warns.
            "mem_mb": int("mem" in directives.directives(spec.launch)),
            "nodes": deployment.nodes,
            "runtime": allocation.time_limit_minutes,
            "slurm_partition": allocation.partition,
            "slurm_account": allocation.account if directives.keeps_accounts() else None,
            "slurm_extra": self.launches[job].sbatch_arguments,
        }

    def start(self, executor: Any) -> None:
        layout = self.study.layout
        specs = [job.spec for job in self.launches.values()]
        specs += [job.spec for job in self.adopted.values()]
        self._relay = Relay({layout.job(spec.id).progress: spec.name for spec in specs})
        if self.study.launcher.has_scheduler:
            adjust(executor, self.study.site.compute_python or PYTHON)
        os.environ[CONTROLLER_VARIABLE] = str(os.getpid())
        signal.signal(signal.SIGINT, self._interrupt)
        signal.signal(signal.SIGTERM, self._interrupt)

    def render(self, job: str, log: str) -> None:
        with _logged(log):
            render(self.study, self.launches[job])

    def adopt(self, job: str, log: str) -> None:
        layout, adopted = self.study.layout, self.adopted[job]
        with _logged(log):
            while any(other.is_live and other.spec.id == job for other in self._open_jobs()):
                if self._interrupted.wait(ADOPTED_POLL_S):
                    raise LaunchError(f"{adopted.spec.name} was cancelled.")
            if record_of(layout, adopted.spec).state != "finished":
                raise LaunchError(f"{adopted.spec.name} failed.")

    def collect(self, log: str) -> None:
        with _logged(log):
            self._settle()
            self.stages.collect()

    def run_stage(self, name: str, log: str) -> None:
        with _logged(log):
            getattr(self.stages, name)()

    def finish(self) -> None:
        if self._relay:
            self._relay.stop()
        for error in dict.fromkeys(map(str, self._decision.errors)):
            print_message(f"not measured: {error}")
        for launch in self._decision.refused:
            print_message(f"{launch.spec.name} was not submitted: {launch.refusal}")
        for line in outcome_lines(self.study, self._decision.agenda):
            print_message(line)
        self._say_where()
        if self._decision.leaves_undone:
            sys.exit(1)

    def finish_after_error(self) -> None:
        """Snakemake skips what follows a failed job, but the report must show the failure."""
        if self._interrupted.is_set():
            self._cancel_slurm_jobs()  # also those that were being submitted at the interrupt
        try:
            self._settle()
            self.stages.run_all()
        except (ServemakeError, OSError) as error:
            print_message(f"error: The report could not be written: {error}")
            sys.exit(1)
        self.finish()
        sys.exit(1)

    def _say_where(self) -> None:
        layout = self.study.layout
        if self._invocation.profiles:
            print_message(f"Traces: {layout.jobs.absolute()}")
        else:
            print_message(f"Report: {layout.report.absolute()}")

    def _open_jobs(self) -> list[OpenJob]:
        try:
            return open_jobs(self.study.layout)
        except LaunchError:  # Slurm's controller is busy or restarting; the jobs run on
            return list(self.adopted.values())

    def _settle(self) -> None:
        """Only the call that measures may close a job: another's may not be submitted yet."""
        if self._invocation.measures:
            settle_ended(self.study.layout)
            self.study.read_store_again()
            Reruns(self.study).forget_finished()

    def _interrupt(self, *_: object) -> None:
        self._interrupted.set()
        self._cancel_slurm_jobs()
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if "servemake.job" in child.cmdline():
                    child.terminate()
        raise KeyboardInterrupt

    def _cancel_slurm_jobs(self) -> None:
        """The executor knows no adopted job, and forgets its own while it asks Slurm about them."""
        ours = self.launches.keys() | self.adopted.keys()
        held = [job.queued for job in self._open_jobs() if job.queued and job.spec.id in ours]
        if ids := [job.slurm_id for job in held if job.state != "COMPLETING"]:
            try:
                run_program(["scancel", *ids])
            except LaunchError as error:
                print_message(f"warning: Slurm jobs {', '.join(ids)} may still run: {error}")


@contextmanager
def _logged(log: str) -> Iterator[None]:
    from snakemake_interface_common.exceptions import WorkflowError

    try:
        yield
    except (ServemakeError, OSError) as error:
        Path(log).write_text(f"{error}\n")
        raise WorkflowError(str(error)) from None
    Path(log).write_text("done\n")
