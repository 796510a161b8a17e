"""Prepares a job on one node of the site's preparation partition, before the job is queued."""

import os
import subprocess
import threading
from collections import defaultdict
from pathlib import Path

from servemake.cluster.job_spec import JobSpec, read_job_spec
from servemake.cluster.scripts.preparation_steps import has_gpu
from servemake.cluster.scripts.shell import options
from servemake.cluster.slurm.cluster import partition
from servemake.cluster.slurm.own_job import OwnJob
from servemake.formats.results import Diagnosis
from servemake.job.diagnosis.exceptions import diagnose_exception
from servemake.job.diagnosis.watch import Failure, Watch
from servemake.job.environment import adopt_environment
from servemake.job.nodes.group import Nodes
from servemake.job.preparation.run import Preparation, lacks_checks, lacks_files
from servemake.job.progress import say, say_evidence
from servemake.store.files import load, save
from servemake.store.layout import JobFolder, Layout

OPTION = "--prepare"
_FETCH_LOCKS: dict[str | None, threading.Lock] = defaultdict(threading.Lock)


def prepare_ahead(spec: JobSpec, layout: Layout, python: str) -> None:
    """Raises a Failure if the job would fail. No node is taken for work that is cached."""
    machine = min(partition(spec.launch.preparation["partition"]).architectures, default="")
    with _FETCH_LOCKS[spec.launch.plan.deployment.image]:
        if lacks_files(spec.launch, machine):
            return _allocate(spec, layout, python)
    if lacks_checks(spec.launch, layout.job(spec.id)):
        _allocate(spec, layout, python)
    return None


def _allocate(spec: JobSpec, layout: Layout, python: str) -> None:
    folder = layout.job(spec.id)
    say(folder, f"preparing on the partition {spec.launch.preparation['partition']}")
    # salloc runs the command here, and gives the node back when it ends.
    command = [python, "-m", "servemake.job", str(layout.root), spec.id, OPTION]
    done = subprocess.run(
        ["salloc", *options(spec.launch.preparation), "--job-name=servemake-prepare", *command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if _diagnosis_file(folder).exists():
        diagnosis = load(_diagnosis_file(folder), Diagnosis)
        say_evidence(folder, diagnosis, folder.logs)
        raise Failure(diagnosis)
    if done.returncode:
        cause, lines = "The preparation was cancelled or refused.", done.stderr.splitlines()
        raise Failure(Diagnosis(cause=cause, log_lines=lines[-5:]))


def prepare_in_allocation(folder: JobFolder) -> bool:
    spec, watch = read_job_spec(folder), Watch()
    adopt_environment(spec)
    watch.end_on_signals(Diagnosis(cause="The preparation was cancelled."))
    if not has_gpu(spec.launch):
        os.environ["NVIDIA_VISIBLE_DEVICES"] = "void"  # or enroot looks for the driver
    try:
        job = OwnJob()
        nodes = Nodes(spec.launch, folder, job.hosts, job.id)
        nodes.stand_in_for_all(nodes.read_facts(0))
        preparation = Preparation(spec.launch, folder, nodes, watch)
        preparation.provide()
        preparation.check()
    except Failure as failure:
        save(_diagnosis_file(folder), failure.diagnosis)
    except Exception as error:
        save(_diagnosis_file(folder), diagnose_exception(error))
    return not _diagnosis_file(folder).exists()


def _diagnosis_file(folder: JobFolder) -> Path:
    return folder.root / "preparation.json"
