"""The supervisor runs one job, from getting its nodes to giving them back."""

import os
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial

from msgspec.structs import replace

from servemake.cluster.endings import CALL_ENDED, CALL_VARIABLE, OUT_OF_TIME, RESUME, STOPPED
from servemake.cluster.job_spec import Task, read_job_spec
from servemake.cluster.launchers.base import HeldNodes
from servemake.cluster.scripts.render import write_scripts
from servemake.formats.differences import changes
from servemake.formats.results import Diagnosis, known_at
from servemake.formats.version import FORMAT
from servemake.job.conditions import for_present_data
from servemake.job.diagnosis.exceptions import diagnose_exception
from servemake.job.diagnosis.watch import Failure, Watch
from servemake.job.environment import adopt_environment
from servemake.job.journal import Journal
from servemake.job.keep_alive import keep_alive
from servemake.job.live_deployment import LiveDeployment
from servemake.job.live_endpoint import EndpointNodes, LiveEndpoint
from servemake.job.measuring.sweep import Sweep
from servemake.job.nodes.group import Nodes
from servemake.store import history
from servemake.store.layout import Layout

MOST_STARTS = 3  # after a node failure or preemption, and again after a race for a port
PORT_WAIT_S = 3


class Supervisor:
    def __init__(self, layout: Layout, job_id: str) -> None:
        self._layout = layout
        self._folder = layout.job(job_id)
        self._spec = read_job_spec(self._folder)
        self._watch = Watch()
        self._held = HeldNodes([])
        self._deadline = self._budget_end = float("inf")
        self._journal = Journal(self._spec, layout, self._watch)

    def run(self) -> bool:
        """Returns whether the job did all that it was asked."""
        self._watch.end_on_signals(STOPPED)
        threading.Thread(target=self._end_when_told, daemon=True).start()
        with ExitStack() as stack:
            try:
                # servemake may have been upgraded while the job was queued.
                if self._spec.format < FORMAT:
                    write_scripts(self._spec.launch, self._folder)
                self._launch(self._get_nodes(stack))
            except Failure as failure:
                self._journal.end(self._with_schedulers_reason(failure.diagnosis))
            except Exception as error:
                self._journal.fail(diagnose_exception(error))
            self._journal.close()
        return not self._journal.record.diagnosis

    def _get_nodes(self, stack: ExitStack) -> Nodes:
        launch = self._spec.launch
        holding = launch.launcher.hold_nodes(launch.plan.deployment, self._watch.pause)
        self._held = held = stack.enter_context(holding)
        adopt_environment(self._spec)
        self._budget_end = time.monotonic() + (self._spec.measuring.limit_s or float("inf"))
        self._deadline = min(time.monotonic() + held.seconds_left(), self._budget_end)
        if (left_s := self._deadline - time.monotonic()) < float("inf"):
            self._journal.show(deadline=time.time() + left_s)
        hosts = held.hosts
        self._journal.private_words |= {
            name: f"node{index}"
            for index, host in enumerate(hosts)
            for name in (host, host.rpartition("@")[2])
        }
        self._journal.begin("start-up")
        if self._journal.starts > MOST_STARTS:
            cause = f"The job lost its nodes {MOST_STARTS} times, to failures or preemption."
            raise Failure(Diagnosis(cause=cause, advice=RESUME))
        where = f"Slurm job {held.scheduler_id} on " if held.scheduler_id else ""
        self._journal.say(f"starting: {where}{', '.join(hosts) or 'asking the endpoint'}")
        kind = EndpointNodes if launch.plan.remote else Nodes
        nodes = kind(launch, self._folder, hosts, held.scheduler_id or self._spec.id)
        nodes.hold_folders(stack)
        return nodes

    def _launch(self, nodes: Nodes) -> None:
        for start in range(1, MOST_STARTS + 1):
            try:
                return self._serve(nodes)
            except Failure as failure:
                if failure.diagnosis.outlook != "transient" or start == MOST_STARTS:
                    raise
                self._journal.say(f"starting again: {failure.diagnosis.cause}")
                self._journal.begin("start-up")
                self._watch.reset()
                self._watch.pause(PORT_WAIT_S)
        return None

    def _serve(self, nodes: Nodes) -> None:
        spec, journal = self._spec, self._journal
        kind = LiveEndpoint if spec.launch.plan.remote else LiveDeployment
        live = kind(spec, self._layout, nodes, self._watch)
        sweep = Sweep(live, journal, self._deadline)
        tasks = self._still_to_do(spec.measuring.tasks)
        if spec.measuring.tasks and not tasks and not spec.measuring.keep_alive_s:
            return  # it was requeued after its last point
        try:
            live.start(journal)
            journal.begin("idle")
            journal.say("ready")
            sweep.run([*tasks, *self._made_stale()])
            if spec.measuring.keep_alive_s:
                keep_alive(live, journal, self._deadline)
        except Failure as failure:
            raise Failure(replace(live.with_log(failure).diagnosis, point=sweep.current)) from None
        finally:
            journal.begin("teardown")
            live.stop()

    def _still_to_do(self, tasks: Iterable[Task]) -> list[Task]:
        key = self._spec.key
        stored = partial(history.last_attempt, self._layout, key)
        return [for_present_data(key, t) for t in tasks if stored(t.key) <= t.last_attempt]

    def _made_stale(self) -> list[Task]:
        """Changed conditions make the current points stale, and the deployment is up now."""
        measuring, record = self._spec.measuring, self._journal.record
        then, now = measuring.fresh_conditions, record.provenance.conditions
        found = {t.key: changes(known_at(t.point, then), now) for t in measuring.fresh_tasks}
        tasks = self._still_to_do(task for task in measuring.fresh_tasks if found[task.key])
        if tasks:
            changed = dict.fromkeys(change for each in found.values() for change in each)
            why = "; ".join(map(str, changed))
            self._journal.say(f"measuring {len(tasks)} earlier point(s) again: {why}")
            record.asked += tuple(task.point for task in tasks)
        return tasks

    def _with_schedulers_reason(self, diagnosis: Diagnosis) -> Diagnosis:
        """When Slurm ends a job it ends the steps too, and they are not to blame."""
        may_requeue = "no-requeue" not in self._spec.launch.plan.allocation.directives
        if cause := self._held.why_ending(may_requeue=may_requeue):
            return Diagnosis(cause=cause, advice=RESUME, point=diagnosis.point)
        return diagnosis

    def _end_when_told(self) -> None:
        """Without a scheduler, nobody else frees the machines when Snakemake has gone."""
        call = None
        if not self._spec.launch.launcher.has_scheduler and CALL_VARIABLE in os.environ:
            call = int(os.environ[CALL_VARIABLE])
        while not self._folder.cancel_request.exists():
            if call and os.getppid() != call:
                return self._watch.end(CALL_ENDED)
            if time.monotonic() > self._budget_end:
                return self._watch.end(OUT_OF_TIME)
            time.sleep(0.2)
        return self._watch.end(STOPPED)
