"""Gets lm-eval and its data before the queue: a compute node may have no network."""

import subprocess
import threading
from functools import cache

from msgspec.structs import replace

from servemake.launch.order import Order
from servemake.measure.evals import Evaluator
from servemake.measure.lm_eval_environment import IN_STUDY, lm_eval_python
from servemake.planning.points import Eval

_LOCK = threading.Lock()  # Snakemake writes several launches at once


def with_lm_eval(order: Order) -> Order:
    points = [t.point for t in order.tasks if isinstance(t.point, Eval) and not t.point.rehearsed]
    if not points:
        return order
    with _LOCK:
        python = lm_eval_python(IN_STUDY)
        for point in points:
            _fetch(python, Eval(task=point.task, dataset=point.dataset, max_tokens=1))
    return replace(order, lm_eval=python)


@cache
def _fetch(python: str, point: Eval) -> None:
    evaluator = Evaluator(python, point, subprocess.DEVNULL, offline=False)
    try:
        evaluator.wait_until_loaded()
    finally:
        evaluator.close()
