"""Runs the real planning, supervisor, store and staleness in this process, on a made-up engine.

The engine's true speed follows from the files and settings that a job runs with, so a test can
tell whether a number that is shown as current is true.
"""

import os
import shutil
from contextlib import ExitStack, chdir, contextmanager, nullcontext
from pathlib import Path
from unittest import mock

import yaml

from servemake.cluster.launchers.base import HeldNodes
from servemake.cluster.launchers.local import Local
from servemake.dispatch import submission as submission_module
from servemake.dispatch.budget import Budget
from servemake.dispatch.preflight import once
from servemake.dispatch.rounds import Rounds
from servemake.dispatch.submission import Submitter
from servemake.formats.records import LoadRecords
from servemake.formats.results import Diagnosis, Measurement
from servemake.job import journal, supervisor
from servemake.job.conditions import ConditionObserver
from servemake.job.diagnosis.watch import Failure
from servemake.store.files import load
from servemake.study.agenda import make_agenda
from servemake.study.inventory import take_inventory
from servemake.study.open_jobs import open_jobs
from servemake.study.selection import select
from servemake.study.study import open_study
from tests.studies import MOCK_RECIPE, merged

# The true time of a token is the sum of the numbers in these files, the flag and the firmware.
PARTS = ("bin/mock-engine", "model/model.safetensors", "model/tokenizer.json", "configs/fix.patch")


class World:
    def __init__(self, root):
        self.root = root
        self.firmware = 0  # only a running engine shows it, as its version
        self.crashes_above = self.dies_at_start = self.before_start = None
        self.per_stream_ms = 0
        self.stalls = lambda point: False
        self.observed = {}  # further conditions that only a job sees
        self.launches = []  # the concurrencies that each job measured
        for part in PARTS:
            self.set(part, 1)
        (root / "bin/mock-engine").chmod(0o755)
        self.write("configs/setup.sh", 'patch -p1 < "$(dirname "$0")/fix.patch"\n')
        self.write("config/config.yaml", "recipes: [recipes]\n")
        self.write(".gitignore", "/results/jobs\n/results/.work\n")
        self.site()
        self.recipe()

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def set(self, part, number):
        self.write(part, str(number))

    def site(self, **keys):
        self.write("config/site.yaml", yaml.safe_dump({"configs_folder": "configs"} | keys))

    def recipe(self, name="m", flag=0, loads=(2, 4), **changes):
        own = {"name": name, "setup_script": "setup.sh", "roles": {"agg": {"args": {"cost": flag}}}}
        recipe = merged(MOCK_RECIPE, own | {"benchmark": {"concurrencies": list(loads)}})
        self.write(f"recipes/{name}.yaml", yaml.safe_dump(merged(recipe, changes)))

    def true_ms(self, flag):
        return sum(int((self.root / part).read_text()) for part in PARTS) + flag + self.firmware

    def entered(self):
        return _entered(self.root)

    def run(self, most_rounds=None, **settings):
        """Does what one call of the workflow does, round by round."""
        with self.entered(), self._engine():
            study = open_study(settings)
            rounds = Rounds(study, select(study.settings, study.catalog), Local(), once)
            rounds.budget = Budget(settings["budget"]) if "budget" in settings else None
            submitter = Submitter(study)
            while True:
                planned = rounds.plan_next(study.snapshot(), open_jobs(study.layout))
                for job in planned.jobs.values():
                    submitter.write_scripts(job)
                    submitter.run(job)
                    assert not job.refusal, job.refusal
                rounds.close(planned)
                if not planned.jobs or len(rounds.so_far) == most_rounds:
                    return submitter.close()

    def inventory(self, **settings):
        with self.entered():
            return take_inventory(open_study(settings))

    def states(self):
        with self.entered():
            study = open_study()
            variants = select(study.settings, study.catalog).variants
            return {s.variant.name: s for s in make_agenda(variants, study.snapshot(), [])}

    def speeds(self, version):
        """Returns the stored milliseconds per token at each concurrency."""
        stored = (load(self.root / "results" / p.file, Measurement) for p in version.points)
        return {
            one.point.concurrency: round(
                1000 * (r.last_token_s[0] - r.first_token_s[0]) / (one.point.osl - 1)
            )
            for one in stored
            if (r := one.records) and not one.point.repeat
        }

    def shown(self, name="m"):
        (entry,) = (entry for entry in self.inventory().entries if entry.name == name)
        return {} if entry.outdated else self.speeds(entry.shown)

    def stored(self):
        return set(self.root.glob("results/measurements/*/*.gz"))

    def clone(self, root):
        """The other clone has the same files, less the jobs' folders, which git ignores."""
        shutil.copytree(self.root, root, ignore=shutil.ignore_patterns("jobs", ".work", "metrics"))
        other = World.__new__(World)
        other.__dict__ = self.__dict__ | {"root": root, "launches": []}
        return other

    def merge(self, other):
        """Adds the other's stored files, and fails where git would find a conflict."""
        for theirs in other.root.glob("results/measurements/*/*"):
            ours = self.root / theirs.relative_to(other.root)
            assert not ours.exists() or ours.read_bytes() == theirs.read_bytes(), ours
            ours.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(theirs, ours)

    def _engine(self):
        world = self

        class Engine:
            """Stands in for the deployment and for the sweep over its points."""

            current = None

            def __init__(self, spec, *_):
                self.spec = spec

            def start(self, journal):
                observer = ConditionObserver(self.spec, ["127.0.0.1"])
                settings = self.spec.launch.plan.deployment.settings
                if world.dies_at_start or settings.get("agg broken"):
                    raise Failure(Diagnosis(cause="It exited with status 1.", process="agg"))
                journal.observe(engine_versions={"command": str(world.firmware)})
                journal.observe(inputs=journal.record.provenance.inputs | world.observed)
                journal.record.provenance = observer.when_ready(journal.record.provenance)
                self.journal, flag = journal, settings["agg cost"]
                self.step_ms = world.true_ms(int(flag))

            def run(self, tasks):
                for point in (task.point for task in tasks):
                    self.current = point
                    self.journal.begin("point")
                    if world.crashes_above and point.concurrency > world.crashes_above:
                        cause = "It ran out of GPU memory."
                        raise Failure(Diagnosis(cause=cause, process="agg", outlook="recurs"))
                    self.journal.begin("idle", ended=point)
                    step_ms = self.step_ms + world.per_stream_ms * point.concurrency
                    self.journal.store(
                        self.journal.measurement(
                            point,
                            _records(point, step_ms * (1.6 if world.stalls(point) else 1)),
                            [],
                        )
                    )
                    world.launches[-1].append(point.concurrency)

            def with_log(self, failure):
                return failure

            def stop(self):
                pass

        def submit(_, submission):
            world.launches.append([])
            if world.before_start:
                world.before_start()
            layout = supervisor.Layout(Path(submission.command[-2]))
            supervisor.Supervisor(layout, submission.command[-1]).run()

        stack = ExitStack()
        for target, name, value in (
            (Local, "submit", submit),
            (Local, "hold_nodes", lambda *_: nullcontext(HeldNodes(["127.0.0.1"]))),
            (supervisor, "LiveDeployment", Engine),
            (supervisor, "Sweep", lambda live, *_: live),
            (supervisor.Supervisor, "_end_when_told", lambda _: None),
            (supervisor.Watch, "end_on_signals", lambda *_: None),
            (journal, "BALLAST_BYTES", 0),
            (submission_module, "provide", lambda launch, *_: launch),
            (os, "fsync", lambda _: None),
        ):
            stack.enter_context(mock.patch.object(target, name, value))
        return stack


@contextmanager
def _entered(root):
    with chdir(root), mock.patch.dict(os.environ, PATH=f"{root}/bin:{os.environ['PATH']}"):
        yield


def _records(point, step_ms):
    count, duration_s = point.requests, step_ms / 1000 * (point.osl - 1)
    sent = [index // point.concurrency * (duration_s + 0.01) for index in range(count)]
    return LoadRecords(
        sent_s=sent,
        first_token_s=[at + 0.01 for at in sent],
        last_token_s=[at + 0.01 + duration_s for at in sent],
        prompt_tokens=[point.isl] * count,
        output_tokens=[point.osl] * count,
        asked_prompt_tokens=[point.isl] * count,
        asked_output_tokens=[point.osl] * count,
        errors=[None] * count,
    )
