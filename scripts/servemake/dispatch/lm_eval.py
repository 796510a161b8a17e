"""Gets lm-eval and its data before the queue: a compute node may have no network."""

import subprocess
from contextlib import closing
from functools import cache
from pathlib import Path
from threading import Lock

from msgspec.structs import replace

from servemake.bundle import WORKFLOW
from servemake.client.accuracy.evals import Evaluator
from servemake.client.accuracy.lm_eval_environment import IN_STUDY, lm_eval_python
from servemake.cluster.job_spec import JobSpec
from servemake.cluster.launch import Launch
from servemake.cluster.slurm.cluster import foreign_architecture
from servemake.errors import InputError
from servemake.formats.points import Eval

_ONE_INSTALL = Lock()


def with_lm_eval(spec: JobSpec) -> JobSpec:
    """Raises an InputError if lm-eval cannot run one of the job's tasks."""
    for point in (task.point for task in spec.measuring.tasks):
        if isinstance(point, Eval) and not point.rehearsed:
            on_nodes = _python_for_other_cpus(spec.launch)
            with _ONE_INSTALL:
                python = _fetch(point.task, point.dataset)
            if isinstance(python, InputError):
                raise python
            spec = replace(spec, measuring=replace(spec.measuring, lm_eval=on_nodes or python))
    return spec


def _python_for_other_cpus(launch: Launch) -> str | None:
    partition = launch.plan.allocation.partition
    if not launch.launcher.has_scheduler or not (other := foreign_architecture(partition)):
        return None
    folder = Path(f"{IN_STUDY}-{other}").absolute()
    if not (folder / "bin/lm_eval").exists():
        raise InputError(
            f"The compute nodes are {other}, and need their own lm-eval. On one of them, run: "
            f"{launch.python} -m venv {folder} && {folder}/bin/pip install --no-deps "
            f"-r {WORKFLOW}/envs/lm-eval.txt"
        )
    return str(folder / "bin/python")


@cache
def _fetch(task: str, dataset: str | None) -> str | InputError:
    """Returns lm-eval's Python, or the reason why it cannot run the task."""
    point = Eval(task=task, dataset=dataset, max_tokens=1)
    try:
        python = lm_eval_python(IN_STUDY)
        with closing(Evaluator(python, point, subprocess.DEVNULL, offline=False)) as evaluator:
            evaluator.wait_until_loaded()
    except InputError as error:
        return error
    return python
