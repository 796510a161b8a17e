"""Following jobs and stopping them: the live view, `logs` and `cancel`."""

import re
import shutil
from subprocess import TimeoutExpired

import pytest
from rich.console import Console

from servemake.study.live import LiveRow, live_table
from tests.studies import until


def test_a_job_is_followed_and_cancelled_by_name(study):
    study.recipe(benchmark={"concurrencies": [1, 2, 4], "osl": 200})
    call = study.start_stalling()
    watch = study.start("status", "--watch", program="servemake")
    logs = study.start("logs", "small", "decode", program="servemake")
    until(lambda: "[small] point" in watch.output() and "decode-0-node1.log" in logs.output())
    assert re.search(r"64/200 x2, 1/3", watch.output())
    assert "Did you mean `small`" in study.run("cancel", "smal", program="servemake", status=2)
    assert "Cancelled small" in study.run("cancel", "sm*", program="servemake")
    assert [process.wait(60) for process in (call, watch, logs)] == [0, 0, 0]
    assert "small was cancelled" in call.output()
    assert "FAILED" not in call.output()
    assert study.status()["small"]["state"] == "stale"
    assert len(study.points()) == 1


def test_logs_shows_the_process_that_failed(study):
    study.recipe()
    study.measure(status=1, SERVEMAKE_SIM_FAULT="die-at-start", SERVEMAKE_SIM_FAULT_ROLE="prefill")
    assert "prefill-0-node0.log <==" in study.run("logs", "small", program="servemake")
    assert "It has: decode" in study.run("logs", "small", "nope", program="servemake", status=2)


def test_a_long_name_leaves_room_for_the_rest_in_80_columns():
    name = "disagg-gb200-deepseek-v4-pro-7p1d-dep8-dep16-mtp2"
    row = LiveRow(name, "12345678", "point", "40% of 8192/1024 x4096", "10/12", "~1h05")
    console = Console(width=80, record=True)
    console.print(live_table([row]))
    line = console.export_text().splitlines()[1]
    assert all(part in line for part in (name[:6], name[-14:], *row[1:]))


@pytest.mark.slow
def test_slurm_is_asked_no_more_often_for_20_jobs_than_for_one(slurm_study):
    study, asked = slurm_study, {}
    counting = f'#!/bin/sh\necho >>asked\nexec {shutil.which("squeue")} "$@"\n'
    study.write("bin/squeue", counting).chmod(0o755)
    for number in range(20):
        own = {"environment": {"N": str(number)}, "sbatch_directives": {"hold": ""}}
        study.mock_recipe(f"r{number}.yaml", name=f"r{number}", **own)
    for count, only in ((1, "r0"), (20, "*")):
        call = study.start("--config", f"only={only}")
        until(lambda: call.output().count("queued, JobHeld") == count)  # noqa: B023
        log = study.write("asked", "")
        with pytest.raises(TimeoutExpired):
            call.wait(12)
        asked[count] = len(log.read_text())
        study.run("cancel", "*", program="servemake")
        assert call.wait(60) == 0
    assert 0 < asked[20] <= asked[1] + 1
