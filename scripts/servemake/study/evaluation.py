"""Gets lm-eval and its data before the queue: a compute node may have no network."""

import subprocess
from contextlib import closing
from functools import cache

from msgspec.structs import replace

from servemake.client.accuracy.evals import Evaluator
from servemake.client.accuracy.lm_eval_environment import IN_STUDY, lm_eval_python
from servemake.errors import InputError
from servemake.formats.points import Eval
from servemake.study.launches import NewJob


def provide_lm_eval(launch: NewJob) -> None:
    for point in (task.point for task in launch.spec.measuring.tasks):
        if isinstance(point, Eval) and not point.rehearsed and not launch.refusal:
            python, launch.refusal = _fetch(point.task, point.dataset)
            launch.spec = replace(
                launch.spec, measuring=replace(launch.spec.measuring, lm_eval=python)
            )


@cache
def _fetch(task: str, dataset: str | None) -> tuple[str | None, str | None]:
    """lm-eval's Python, or why it cannot run the task."""
    point = Eval(task=task, dataset=dataset, max_tokens=1)
    try:
        python = lm_eval_python(IN_STUDY)
        with closing(Evaluator(python, point, subprocess.DEVNULL, offline=False)) as evaluator:
            evaluator.wait_until_loaded()
    except InputError as error:
        return None, str(error)
    return python, None
