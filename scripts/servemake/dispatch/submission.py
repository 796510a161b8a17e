"""Claims a new job, writes its scripts and submits it when the site has room."""

import os
import secrets
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial

from msgspec.structs import replace

from servemake.cluster.assets.resolve import provide
from servemake.cluster.endings import CALL_VARIABLE
from servemake.cluster.launchers.base import Submission
from servemake.cluster.scripts.render import write_scripts
from servemake.cluster.slurm.commands import SlurmBusy, SubmitLimit, retry_while_busy
from servemake.dispatch.new_jobs import NewJob, known_jobs
from servemake.dispatch.records import record_refusal, record_submission
from servemake.dispatch.waiting import Waiter, cancel
from servemake.errors import LaunchError, ServemakeError
from servemake.formats.results import Diagnosis
from servemake.job.diagnosis.watch import Failure
from servemake.job.environment import secret_variable
from servemake.job.progress import say
from servemake.store.claims import (
    Claim,
    lock_claims,
    read_claim,
    read_claims,
    release_claim,
    save_claim,
)
from servemake.store.files import save, write_atomically
from servemake.store.history import read_history
from servemake.store.locks import is_locked, wait_for_lock
from servemake.study.open_jobs import OpenJob, open_job, record_of
from servemake.study.study import Study

# A submit limit that is met this often, while the user has no job at all, will never make room.
MOST_LONE_REFUSALS = 3


class Withdrawn(Exception):
    """The user cancelled a job before it was submitted."""


class Submitter:
    def __init__(self, study: Study) -> None:
        self._study, self._layout = study, study.layout
        self.call_id = secrets.token_hex(4)
        self.interrupted = threading.Event()
        self.waiter = Waiter(study.layout, self.call_id, self.interrupted)
        self.claims: dict[str, Claim] = {}
        self._held = ExitStack()
        self._one_sbatch = threading.Lock()
        self._lone_refusals: Counter[str] = Counter()

    def write_scripts(self, job: NewJob) -> None:
        """From here on the job no longer depends on the recipes."""
        from servemake.dispatch.tools import with_tools

        folder = self._layout.job(job.name)
        folder.scripts.mkdir(parents=True, exist_ok=True)
        if self.interrupted.is_set() or not self._claim(job):
            return
        try:
            launch = job.spec.launch
            launch = provide(launch, folder, launch.launcher.disk())
            job.spec = with_tools(replace(job.spec, launch=launch))
        except ServemakeError as error:
            self._refuse(job, Diagnosis(cause=str(error)))
            return
        folder.cancel_request.unlink(missing_ok=True)
        write_scripts(launch, folder)
        save(folder.spec, job.spec)

    def run(self, job: NewJob) -> None:
        """Returns when the job has ended, however it ended."""
        if job.refusal or job.name not in self.claims:
            return
        spec, claim = job.spec, self.claims[job.name]
        env = {secret_variable(spec.id, name): value for name, value in job.secrets.items()}
        try:
            self._pause(job, 0)
            if job.host:
                self.waiter.wait(self._hand_over(job, claim, job.host))
                return
            if spec.launch.preparation:
                from servemake.job.preparation.before_queue import prepare_ahead

                os.environ.update(env)
                prepare_ahead(spec, self._layout, sys.executable)
            claim = self._submit(job, self._take_nodes(job, claim), os.environ | env)
        except Withdrawn:
            # An sbatch that timed out may have queued the job, which then ends itself.
            cancel(self._layout, [OpenJob(claim, is_live=False)])
            say(self._layout.job(job.name), "cancelled")
            self._withdraw(claim)
        except Failure as failure:
            self._refuse(job, failure.diagnosis)
        except LaunchError as error:
            self._refuse(job, Diagnosis(cause=str(error)))
        else:
            if self.interrupted.is_set():
                cancel(self._layout, [self.waiter.look(claim, time.monotonic())])
            self.waiter.wait(claim)

    def cancel_jobs(self, adopted: list[Claim]) -> None:
        """Cancels this call's jobs, and those that it has taken over from a call that has ended."""
        self.interrupted.set()
        now, layout = time.monotonic(), self._layout
        orphans = {c.job_id for c in adopted if not is_locked(layout.call_lock(c.call_id or "-"))}
        ours = [c for c in read_claims(layout) if c.call_id == self.call_id or c.job_id in orphans]
        cancel(layout, [open_job(layout, claim, []) for claim in ours])
        cancel(layout, [self.waiter.look(claim, now) for claim in ours])

    def close(self) -> None:
        for claim in list(self.claims.values()):
            if not claim.is_submitted:
                self._withdraw(claim)
        self._held.close()

    def _claim(self, job: NewJob) -> bool:
        """Fails if another call has started on this deployment since the job was planned."""
        spec, layout = job.spec, self._layout
        with lock_claims(layout):
            if not self.claims:
                lock = layout.call_lock(self.call_id)
                self._held.close()
                self._held.enter_context(wait_for_lock(lock))
                self._held.callback(lock.unlink, missing_ok=True)
            claims = read_claims(layout, f"*-{spec.key[:6]}-*")
            claims = [c for c in claims if c.is_submitted or open_job(layout, c, []).is_live]
            others = known_jobs(spec.key, read_history(layout, spec.key), claims)
            if others - job.known_jobs - {claim.job_id for claim in self.claims.values()}:
                job.is_overtaken = True
                return False
            claim = self.claims[job.name] = Claim(
                job_id=spec.id,
                recipe=spec.name,
                deployment_key=spec.key,
                point_keys=tuple(task.key for task in spec.measuring.tasks),
                nodes=0 if job.host else spec.launch.plan.deployment.nodes,
                has_scheduler=(job.host or spec.launch.launcher).has_scheduler,
                keeps_alive=bool(spec.measuring.keep_alive_s) and not job.host,
                host=job.host.job if job.host else None,
                partition=job.partition,
                call_id=self.call_id,
            )
            save_claim(layout, claim)
        return True

    def _hand_over(self, job: NewJob, claim: Claim, host: Claim) -> Claim:
        record_submission(self._study, job)
        with lock_claims(self._layout):
            claim = self._update(replace(claim, is_submitted=True))
        write_atomically(self._layout.job(host.job).guests / job.name, b"")
        return claim

    def _take_nodes(self, job: NewJob, claim: Claim) -> Claim:
        """Waits until the jobs of all calls leave room under the site's max_nodes."""
        launch, layout = job.spec.launch, self._layout
        most = None if launch.launcher.is_local else launch.site.max_nodes
        while True:
            with lock_claims(layout):
                held = [c for c in read_claims(layout) if c.is_submitted] if most else []
                if not most or sum(c.nodes for c in held) + claim.nodes <= most:
                    return self._update(replace(claim, is_submitted=True))
            # A job whose call has died may have ended long ago.
            for other in (c for c in held if c.call_id != self.call_id):
                if not self.waiter.look(other, time.monotonic() - 10).is_live:
                    self.waiter.wait(other)
            self._pause(job, 1)

    def _submit(self, job: NewJob, claim: Claim, env: dict[str, str]) -> Claim:
        launch, folder = job.spec.launch, self._layout.job(job.name)
        python = launch.python if launch.launcher.has_scheduler else sys.executable
        command = [python, "-m", "servemake.job", str(self._layout.root), job.name]
        env = env | {CALL_VARIABLE: str(os.getpid())}
        submission = Submission(job.spec.name, folder, command, env, launch.directives)
        record_submission(self._study, job)
        errors: list[SlurmBusy] = []

        def submit() -> str | None:
            if errors and (found := self._after_error(claim, errors)):
                return found
            try:
                with self._one_sbatch:
                    self._pause(job, 0)
                    return launch.launcher.submit(submission)
            except SlurmBusy as error:
                errors.append(error)
                raise

        slurm_id = retry_while_busy(submit, partial(say, folder), partial(self._pause, job))
        if slurm_id:
            say(folder, f"has been submitted as Slurm job {slurm_id}")
        with lock_claims(self._layout):
            return self._update(replace(claim, slurm_id=slurm_id))

    def _after_error(self, claim: Claim, errors: list[SlurmBusy]) -> str | None:
        """An sbatch that timed out may have queued the job all the same. This finds its id."""
        asked_at = time.monotonic()
        if isinstance(errors[-1], SubmitLimit):
            is_own_limit = "Grp" not in str(errors[-1]) and len(errors) >= MOST_LONE_REFUSALS
            if is_own_limit and all(self.waiter.queue(asked_at - ago) == [] for ago in (5, 0)):
                self._lone_refusals[claim.job] += 1
            if self._lone_refusals[claim.job] > MOST_LONE_REFUSALS:
                raise LaunchError(f"Slurm allows no job, though you have none: {errors[-1]}")
            return None
        job = self.waiter.look(claim, asked_at)
        if not job.is_certain:
            raise errors[-1]
        if job.queued:
            return job.queued.slurm_id
        record = record_of(self._layout, claim)
        return "unknown" if record and record.timeline else None  # it has already run and ended

    def _pause(self, job: NewJob, seconds: float) -> None:
        if self.interrupted.wait(seconds) or self._layout.job(job.name).cancel_request.exists():
            raise Withdrawn

    def _update(self, claim: Claim) -> Claim:
        if read_claim(self._layout, claim.job):
            save_claim(self._layout, claim)
        self.claims[claim.job] = claim
        return claim

    def _refuse(self, job: NewJob, diagnosis: Diagnosis) -> None:
        job.refusal = diagnosis.cause
        self._withdraw(self.claims[job.name])
        record_refusal(self._study, job, diagnosis)

    def _withdraw(self, claim: Claim) -> None:
        """A job that was never submitted leaves no record."""
        layout = self._layout
        with lock_claims(layout):
            if (present := read_claim(layout, claim.job)) and present.job_id == claim.job_id:
                layout.job_record(claim.deployment_key, claim.job_id).unlink(missing_ok=True)
                release_claim(layout, claim)
