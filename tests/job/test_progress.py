"""Checks what a job tells the terminal and the live view while it runs."""

from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from benchmarks.serving_model import deployment
from servemake.cluster.job_spec import Timeouts
from servemake.formats.labels import label
from servemake.job.measuring.attempt import _progress, result_lines
from servemake.job.readiness import Readiness
from servemake.metrics.summary import summarize
from servemake.metrics.wording import figure

SHAPE, SEARCH = deployment(0)
POINT = SEARCH.at(8)


@pytest.mark.parametrize(("room", "lines"), [(120, 1), (70, 2)])
def test_a_finished_point_prints_its_figures_within_the_room(room, lines):
    made = SimpleNamespace(point=POINT, records=SHAPE.run(POINT, np.random.default_rng(0)))
    text, metrics = (
        result_lines(label(POINT), made, [], room, is_simulated=True),
        summarize(POINT, made.records),
    )
    assert text.endswith(
        f"{figure(metrics.output_tok_s)} tok/s out, p50 TTFT {figure(metrics.ttft_p50_ms)} ms, "
        f"TPOT {figure(metrics.tpot_p50_ms)} ms (simulated)"
    )
    assert [len(line) <= room for line in text.splitlines()] == [True] * lines
    assert "simulated" not in result_lines("p", made, [], room, is_simulated=False)
    assert (
        result_lines("p", made, ["it failed"], room, is_simulated=True) == "p: INVALID: it failed"
    )


def test_the_live_view_hears_of_finished_requests():
    _progress(journal := Mock(), POINT)(3, 80)
    journal.show.assert_called_once_with(requests=(3, 80))


def test_the_live_view_hears_of_each_worker_that_comes_up(make_launch, monkeypatch):
    plan, show = make_launch().plan, Mock()
    monkeypatch.setattr("servemake.job.readiness.HangDetector", lambda *_: Mock(why_hung=str))
    readiness = Readiness(plan, Timeouts(), Mock(), Mock())
    answers = iter([False, False, False, False, True, False, True, True])
    monkeypatch.setattr(readiness, "_is_alive", lambda _: next(answers))
    monkeypatch.setattr(readiness, "_unregistered", lambda _: None)
    readiness.wait_until_registered(show)
    assert [call.kwargs["workers"] for call in show.call_args_list] == [(0, 2), (1, 2), (2, 2)]
