"""Gets lm-eval, its data and aiperf before the queue, since a compute node may have no network."""

import subprocess
from contextlib import closing
from functools import cache
from pathlib import Path
from threading import Lock

from msgspec.structs import replace

from servemake.client.accuracy.evals import Evaluator
from servemake.client.aiperf import check_arguments
from servemake.client.tools import AIPERF, LM_EVAL, Tool
from servemake.cluster.job_spec import JobSpec
from servemake.cluster.launch import Launch
from servemake.cluster.slurm.cluster import foreign_architecture
from servemake.errors import InputError
from servemake.formats.points import Aiperf, Eval

_ONE_INSTALL = Lock()


def with_tools(spec: JobSpec) -> JobSpec:
    """Raises an InputError if lm-eval or aiperf cannot run one of the job's tasks."""
    for point in (task.point for task in spec.measuring.tasks):
        if isinstance(point, Aiperf):
            on_nodes = _python_for_other_cpus(AIPERF, spec.launch)
            with _ONE_INSTALL:
                checked = _checked_aiperf(
                    replace(point, settings=point.settings | {"concurrency": "1"})
                )
            spec = replace(spec, measuring=replace(spec.measuring, aiperf=on_nodes or checked))
        if isinstance(point, Eval) and not point.rehearsed:
            on_nodes = _python_for_other_cpus(LM_EVAL, spec.launch)
            with _ONE_INSTALL:
                python = _fetch(point.task, point.dataset)
            if isinstance(python, InputError):
                raise python
            spec = replace(spec, measuring=replace(spec.measuring, lm_eval=on_nodes or python))
    return spec


def _python_for_other_cpus(tool: Tool, launch: Launch) -> str | None:
    partition = launch.plan.allocation.partition
    if not launch.launcher.has_scheduler or not (other := foreign_architecture(partition)):
        return None
    folder = Path(f"{tool.in_study}-{other}").absolute()
    if not tool.is_in(folder):
        raise InputError(
            f"The compute nodes are {other}, and need their own {tool.name}. On one of them, run: "
            f"{launch.python} -m venv {folder} && {folder}/bin/pip install --no-deps "
            f"-r {tool.pins}"
        )
    return str(folder / "bin/python")


@cache
def _checked_aiperf(point: Aiperf) -> str:
    python = AIPERF.python(AIPERF.in_study)
    check_arguments(python, point)
    return python


@cache
def _fetch(task: str, dataset: str | None) -> str | InputError:
    """Returns lm-eval's Python, or the reason why it cannot run the task."""
    point = Eval(task=task, dataset=dataset, max_tokens=1)
    try:
        python = LM_EVAL.python(LM_EVAL.in_study)
        with closing(Evaluator(python, point, subprocess.DEVNULL, offline=False)) as evaluator:
            evaluator.wait_until_loaded()
    except InputError as error:
        return error
    return python
