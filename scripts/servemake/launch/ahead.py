"""Prepares a job on one node of the site's preparation partition, before the job is queued."""

import os
import signal
import subprocess
import threading
from collections import defaultdict
from pathlib import Path

from servemake.errors import LaunchError
from servemake.launch.chores import has_gpu
from servemake.launch.deployment import adopt_environment
from servemake.launch.nodes import Nodes
from servemake.launch.order import Order
from servemake.launch.preparation import Preparation, lacks_checks, lacks_files
from servemake.launch.progress import say, say_evidence
from servemake.launch.shell import options
from servemake.launch.slurm import OwnJob
from servemake.launch.watch import Failure, Watch
from servemake.store.files import load, save
from servemake.store.formats import Diagnosis
from servemake.store.layout import JobFolder, Layout

OPTION = "--prepare"
_ONE_FETCH_AN_IMAGE: dict[str | None, threading.Lock] = defaultdict(threading.Lock)


def prepare_ahead(order: Order, layout: Layout, python: str) -> None:
    """Raises a Failure if the job would fail. What the cache has takes no node."""
    with _ONE_FETCH_AN_IMAGE[order.plan.deployment.image]:
        if lacks_files(order):
            return _allocate(order, layout, python)
    if lacks_checks(order, layout.job(order.id)):
        _allocate(order, layout, python)
    return None


def _allocate(order: Order, layout: Layout, python: str) -> None:
    folder = layout.job(order.id)
    say(folder, f"preparing on the partition {order.preparation['partition']}")
    # salloc runs the command here, and gives the node back when it ends.
    command = [python, "-m", "servemake.launch", str(layout.root), order.id, OPTION]
    done = subprocess.run(
        ["salloc", *options(order.preparation), "--job-name=servemake-prepare", *command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if _verdict(folder).exists():
        diagnosis = load(_verdict(folder), Diagnosis)
        say_evidence(folder, diagnosis, folder.logs)
        raise Failure(diagnosis)
    if done.returncode:
        cause, lines = "The preparation was cancelled or refused.", done.stderr.splitlines()
        raise Failure(Diagnosis(cause=cause, log_lines=lines[-5:]))


def prepare_in_allocation(folder: JobFolder) -> bool:
    order, watch = load(folder.order, Order), Watch()
    adopt_environment(order)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: watch.end(Diagnosis(cause="It was cancelled.")))
    if not has_gpu(order):
        os.environ["NVIDIA_VISIBLE_DEVICES"] = "void"  # or enroot looks for the driver
    try:
        job = OwnJob()
        nodes = Nodes(order, folder, job.hosts(), job.id)
        nodes.stand_in_for_all()
        preparation = Preparation(order, folder, nodes, watch)
        preparation.provide()
        preparation.check()
    except Failure as failure:
        save(_verdict(folder), failure.diagnosis)
    except LaunchError as error:
        save(_verdict(folder), Diagnosis(cause=str(error)))
    return not _verdict(folder).exists()


def _verdict(folder: JobFolder) -> Path:
    return folder.root / "preparation.json"
