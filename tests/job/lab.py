"""Runs a job's start and points in this process, against mock engines and a mock nvidia-smi."""

import json
import os
import random
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import yaml
from msgspec.structs import replace

from servemake.cluster.job_spec import JobSpec, Measuring, Task, Timeouts
from servemake.cluster.launch import Assets, Launch
from servemake.cluster.launchers.local import Local
from servemake.cluster.scripts.render import write_scripts
from servemake.formats.keys import point_key
from servemake.formats.results import JobRecord
from servemake.job.diagnosis.watch import Failure, Watch
from servemake.job.journal import Journal
from servemake.job.live_deployment import LiveDeployment
from servemake.job.measuring.sweep import Sweep
from servemake.job.nodes.group import Nodes
from servemake.metrics.kinds import reasons_against
from servemake.planning import symbols
from servemake.planning.planner import plan
from servemake.recipes.loading import load_recipes
from servemake.recipes.schema.site import Site
from servemake.store import history
from servemake.store.files import save
from servemake.store.layout import Layout
from tests.studies import merged

MOCK = Path(__file__).with_name("mock_engine.py")
RECIPE = {
    "schema": 2,
    "name": "mock",
    "model": {"path": "m", "container": "none", "precision": "bf16"},
    "resources": {"gpu_type": "h100", "gpus_per_node": 2},
    "engine": {"type": "command", "command": "mock {port}", "health_path": "/health"},
    "frontend": {"type": "none"},
    "roles": {"agg": {"nodes": 1, "workers": 1, "gpus": 1}},
    "telemetry": {"enabled": False},
    "benchmark": {
        **{"type": "sa-bench", "isl": 32, "osl": 4, "concurrencies": [1, 2]},
        **{"num_prompts_mult": 3, "num_warmups": 1, "use_chat_template": False},
    },
}
PATIENT = {"start_s": 600, "token_s": 180}  # the default timeouts
ROUTED = {
    "engine": "sglang",
    "frontend": {"type": "sglang-router"},
    "roles": {"agg": {"workers": 2}},
}
# Each query prints a file of the case's folder. One named NAME.N serves only the Nth query.
NVIDIA_SMI = """#!/bin/bash
case $* in
*memory.total*) name=memory ;; *utilization*) name=load ;; *index,uuid*) name=uuids ;;
*compute-apps*) name=apps ;; pmon*) name=pmon ;; *) exit 1 ;;
esac
cd "$(dirname "$0")" && echo >>$name.asked
cat $name.$(wc -l <$name.asked) 2>/dev/null || cat $name
"""
IDLE_GPUS = {
    "memory": "81559, 81000, NVIDIA H100\n" * 2,
    "load": "0, 0, 0\n1, 0, 0\n",
    "uuids": "0, GPU-a\n1, GPU-b\n",
}


class WithTools(Local, frozen=True, kw_only=True, tag="test"):
    folder: str

    def on_host(self, host, argv):
        return ["env", f"PATH={self.folder}:{os.environ['PATH']}", *argv]


@dataclass
class Case:
    """In a script, FOLDER stands for the folder that holds the answers of nvidia-smi."""

    script: dict = field(default_factory=dict)  # for every worker
    scripts: dict = field(default_factory=dict)  # by the beginning of a process's name
    recipe: dict = field(default_factory=dict)
    gpus: dict = field(default_factory=dict)
    start_s: float = 3
    token_s: float = 3
    retries: int = 0  # the attempts that the alarm must void


@dataclass
class Outcome:
    diagnosis: object
    measurements: list  # the last attempt at each point
    attempts: int
    journal: Journal
    logs: Path

    @property
    def reasons(self):
        return [reasons_against(one, 0.001) if one else ["missing"] for one in self.measurements]


@contextmanager
def deployed(case, folder):
    """Yields the deployment and its journal, before the start."""
    folder.mkdir(exist_ok=True)
    for name, text in (IDLE_GPUS | case.gpus | {"nvidia-smi": NVIDIA_SMI}).items():
        (folder / name).write_text(text)
    (folder / "nvidia-smi").chmod(0o755)
    spec, layout, watch = _spec(case, folder), Layout(folder / "results"), Watch()
    submit(spec, layout)
    host = f"127.{random.SystemRandom().randint(1, 254)}.{random.SystemRandom().randint(0, 254)}.1"
    nodes = Nodes(spec.launch, layout.job(spec.id), [host], spec.id)
    live = LiveDeployment(spec, layout, nodes, watch)
    try:
        yield live, Journal(spec, layout, watch)
    finally:
        live.stop()


def submit(spec, layout):
    write_scripts(spec.launch, layout.job(spec.id))
    record = JobRecord(
        id=spec.id, deployment_key=spec.key, state="queued", submitted_at=datetime.now(UTC)
    )
    save(layout.job_record(spec.key, spec.id), record)


def run_case(case, folder):
    diagnosis = None
    with deployed(case, folder) as (live, journal):
        spec, layout = live.spec, live.layout
        try:
            live.start(journal)
            Sweep(live, journal, float("inf")).run(list(spec.measuring.tasks))
        except Failure as failure:
            diagnosis = failure.diagnosis
    keys = [task.key for task in spec.measuring.tasks]
    attempts = sum(phase.kind == "point" for phase in journal.record.timeline)
    latest = [history.latest(layout, spec.key, key) for key in keys]
    return Outcome(diagnosis, latest, attempts, journal, layout.job(spec.id).logs)


def _spec(case, folder):
    (folder / "recipe.yaml").write_text(yaml.safe_dump(merged(RECIPE, case.recipe)))
    (recipe,) = load_recipes(str(folder / "recipe.yaml"), Site())
    assert not isinstance(recipe, Exception), recipe
    planned = plan(recipe, Site())

    def mock(process):
        default = case.script if process.kind == "worker" else {}
        own = (script for name, script in case.scripts.items() if process.name.startswith(name))
        script = json.dumps(next(own, default)).replace("FOLDER", str(folder))
        where = symbols.ANY_ADDRESS, str(process.ports[0])
        return replace(process, argv=(sys.executable, "-S", str(MOCK), *where, script))

    planned = replace(planned, processes=tuple(map(mock, planned.processes)))
    launch = Launch(
        plan=planned,
        launcher=WithTools(folder=str(folder)),
        runtime="none",
        site=Site(),
        python=sys.executable,
        clients=(planned.client,) if planned.client else (),
        assets=Assets(model="/models/m"),
    )
    key = planned.deployment.key
    tasks = tuple(
        Task(point=point, key=point_key(key, point), last_attempt=0, client=planned.client)
        for point in planned.points
    )
    timeouts = Timeouts(start_s=case.start_s, token_s=case.token_s)
    measuring = Measuring(tasks=tasks, timeouts=timeouts, probes_coherence=False)
    return JobSpec(id="job", name="mock", launch=launch, measuring=measuring)
