"""Serves the rules that launch: scripts, jobs, and the checkpoint that ends each round."""

from pathlib import Path

from servemake.cluster.job_spec import read_job_spec
from servemake.cluster.scripts.render import write_scripts
from servemake.dispatch.new_jobs import NewJob
from servemake.dispatch.rounds import Round, Rounds
from servemake.dispatch.submission import Submitter
from servemake.errors import InputError
from servemake.store.files import write_atomically
from servemake.study.live import LiveRow, live_rows
from servemake.study.open_jobs import OpenJob, open_jobs
from servemake.workflow.console import print_agenda
from servemake.workflow.live_view import Relay

SIMULATED_NODES_AT_ONCE = 8


class Launching:
    def __init__(self, rounds: Rounds, submitter: Submitter) -> None:
        self.rounds, self.submitter = rounds, submitter
        self._study, self._layout = rounds.study, rounds.study.layout
        self.relay = Relay()
        self.jobs: dict[str, NewJob] = {}
        self.adopted: dict[str, OpenJob] = {}
        self._ended: set[str] = set()
        self._markers: dict[str, list[Path]] = {}  # of the first round, by recipe selector

    @property
    def node_limit(self) -> int:
        launcher, site = self.rounds.launcher, self._study.site
        if launcher.is_local:
            return SIMULATED_NODES_AT_ONCE
        return min(site.max_nodes or 10**6, 10**6 if launcher.has_scheduler else len(site.hosts))

    def add(self, planned: Round) -> None:
        self.jobs |= planned.jobs
        self.adopted |= planned.adopted
        for name, job in planned.jobs.items():
            for state in job.states:
                self._markers.setdefault(state.variant.selector, []).append(self.marker(name))
        for state in planned.agenda:
            live = (job.claim.job for job in state.live)
            waits = [self.adoption_marker(job) for job in live if job in planned.adopted]
            self._markers.setdefault(state.variant.selector, []).extend(waits)

    def live_rows(self) -> list[LiveRow]:
        submitter = self.submitter
        claims = list(submitter.claims.values())
        waiting = [
            OpenJob(claim, True, "waiting") for claim in claims if claim.job not in self._ended
        ]
        jobs = {job.claim.job: job for job in waiting} | dict(submitter.waiter.watched)
        return live_rows(self._layout, jobs.values())

    def marker(self, job: str) -> Path:
        return self._layout.work / "jobs" / f"{job}.measured"

    def adoption_marker(self, job: str) -> Path:
        return self._layout.work / "jobs" / f"{job}.adopted"

    def round_file(self, number: int) -> Path:
        return self._layout.work / "rounds" / f"{number}.txt"

    def markers_of_recipe(self, selector: str) -> list[Path]:
        return self._markers.get(selector, [])

    def markers_of_round(self, number: int) -> list[Path]:
        planned = self.rounds.so_far[number - 1]
        return [*map(self.marker, planned.jobs), *map(self.adoption_marker, planned.adopted)]

    def recipe_files(self, job: str) -> list[Path]:
        if job in self.jobs:
            files = {file for recipe in self.jobs[job].recipes for file in recipe.source_files}
            return sorted(filter(Path.exists, files))
        if not self.has_spec(job):
            refusals = {one.name: one.refusal for one in self.rounds.so_far[0].refused}
            why = refusals.get(job, "`snakemake --summary` lists the jobs.")
            raise InputError(f"There is no job {job} to write scripts for. {why}")
        return []

    def has_spec(self, job: str) -> bool:
        folder = self._layout.job(job)
        return folder.spec.exists() or folder.format_1_spec.exists()

    def held_nodes(self, job: str) -> int:
        if job not in self.jobs or self.jobs[job].host:
            return 0
        deployment = self.jobs[job].spec.launch.plan.deployment
        is_alone = self.rounds.launcher.is_local and not deployment.simulated
        return self.node_limit if is_alone else min(deployment.nodes, self.node_limit)

    def write_scripts(self, job: str) -> None:
        """An earlier job's scripts are written again from its job spec."""
        if job in self.jobs:
            self.submitter.write_scripts(self.jobs[job])
        else:
            folder = self._layout.job(job)
            write_scripts(read_job_spec(folder).launch, folder)

    def run_job(self, job: str) -> None:
        if (new := self.jobs.get(job)) and not new.is_overtaken:
            with self.relay.following(self._layout.job(job).progress, new.spec.name):
                self.submitter.run(new)
            self._ended.add(job)

    def wait_for_job(self, job: str) -> None:
        claim = self.adopted[job].claim
        with self.relay.following(self._layout.job(job).progress, claim.recipe):
            self.submitter.waiter.wait(claim)

    def end_round(self, wildcard: str) -> None:
        """Closes a round, and plans the next one from what has been measured."""
        number = int(wildcard)
        ended = self.rounds.so_far[number - 1]
        self.rounds.close(ended)
        if self.rounds.goes_on_after(ended) and not self.submitter.interrupted.is_set():
            jobs = open_jobs(self._layout)
            planned = self.rounds.plan_next(self._study.snapshot(), jobs)
            self.add(planned)
            if planned.jobs or planned.refused:
                print_agenda(planned, number + 1)
        names = "".join(f"{name}\n" for name in (*ended.jobs, *ended.adopted))
        write_atomically(self.round_file(number), names.encode(), durable=False)
