"""After any fault: no finished point is lost or measured twice, nothing is left running, the
report tells what happened, and the same command completes the study."""

import os
import shutil
import signal
import subprocess

import pytest

from tests.studies import until

slow = pytest.mark.slow
POINTS = [1, 2, 4]
SLOW_SQUEUE = """#!/bin/sh
case "$*" in *--user*) trap "" INT; [ -e slow ] && echo asked >slow && sleep 3; esac
exec {real} "$@"
"""


@pytest.fixture
def study(slurm_study):
    slurm_study.recipe(benchmark={"concurrencies": POINTS})
    return slurm_study


def assert_nothing_is_left(study):
    until(lambda: not study.queue() and not study.processes(), 30)


def assert_complete(study, kept, invalid=0):
    assert [(int(p["concurrency"]), p["valid"]) for p in study.points()] == [
        (concurrency, "true") for concurrency in POINTS
    ]
    stored = study.stored()
    assert kept.items() <= stored.items()
    assert len(stored) == len(POINTS) + invalid
    assert study.status()["small"]["state"] == "fresh"
    assert_nothing_is_left(study)


def assert_recovers(study, told, *, finished):
    assert_nothing_is_left(study)
    assert told in study.jobs()[-1]["diagnosis"]["cause"]
    assert told in study.report()
    assert sum(point["valid"] == "true" for point in study.points()) == finished
    kept = study.stored()
    study.measure()
    assert_complete(study, kept, invalid=len(kept) - finished)


def interrupted(study):
    """Returns during the second point. Each takes about 3 s."""
    controller = study.start(SERVEMAKE_SIM_SPEED="0.08")
    study.wait_for_point(2)
    return controller


def supervisor_of(study):
    on_nodes = [p for node in study.cluster.nodes for p in study.cluster.processes(node)]
    return next(p for p in on_nodes if "servemake.job" in p.cmdline())


@pytest.mark.parametrize(
    ("fault", "role", "told", "finished"),
    [
        pytest.param("die-at-start", "prefill", "prefill-0-node0 exited", 0, marks=slow),
        pytest.param("die-at-start", "decode", "decode-0-node1 exited", 0, marks=slow),
        pytest.param("die-at-start", "frontend", "frontend-0-node0 exited", 0, marks=slow),
        pytest.param("die-at-start", "etcd", "etcd-node0 exited", 0, marks=slow),
        pytest.param("hang-at-start", "decode", "decode-0-node1 does not answer", 0, marks=slow),
        pytest.param("unregistered", "prefill", "knows 0 of 1 prefill", 0, marks=slow),
        pytest.param("port-in-use", "decode", "found its port taken", 0, marks=slow),
        pytest.param("kv-transfer", "decode", "could not set up a KV transfer", 0, marks=slow),
        pytest.param("die-after:9", "decode", "hit a kernel fault", 1, marks=slow),
        pytest.param("no-tokens:9", "decode", "stopped serving", 1, marks=slow),
        ("stall-after:9", "decode", "no token on any stream", 1),
    ],
)
def test_a_faulty_process(study, fault, role, told, finished):
    study.configure(patience={"start_s": 15, "token_s": 5})
    study.run(status=1, SERVEMAKE_SIM_FAULT=fault, SERVEMAKE_SIM_FAULT_ROLE=role)
    assert_recovers(study, told, finished=finished)


@pytest.mark.parametrize(
    "name",
    ["decode", *(pytest.param(name, marks=slow) for name in ("prefill", "frontend", "etcd"))],
)
def test_a_process_killed_during_a_point(study, name):
    controller = study.start_stalling()
    for process in study.processes(f".{name}-"):
        process.kill()
    assert controller.wait() == 1
    assert study.jobs()[-1]["diagnosis"]["process"].startswith(name)
    assert_recovers(study, "was killed by SIGKILL", finished=1)


@slow
def test_the_time_limit(study):
    controller = study.start_stalling()
    study.cluster.run("scontrol", "update", f"JobId={study.queue()[0]}", "EndTime=now+1")
    assert controller.wait() == 1
    assert_recovers(study, "reached its time limit", finished=1)


@slow
def test_no_point_starts_that_cannot_finish(slurm_study):
    load = {"concurrencies": [1, 2], "osl": 2000, "random_range_ratio": 1}
    slurm_study.recipe(benchmark=load, slurm={"time_limit": "1"})
    assert "left no room for 64/2000 at concurrency 2" in slurm_study.run(status=1)
    assert [phase["kind"] for phase in slurm_study.jobs()[0]["timeline"]].count("point") == 1
    slurm_study.run()
    assert len(slurm_study.stored()) == 2
    slurm_study.recipe(benchmark=load | {"num_prompts_mult": 30}, slurm={"time_limit": "1"})
    assert "Raise slurm.time_limit" in slurm_study.run(status=1)
    assert not slurm_study.jobs()[-1]["timeline"]


def test_ctrl_c_while_slurm_is_asked(study):
    squeue = study.write("bin/squeue", SLOW_SQUEUE.format(real=shutil.which("squeue")))
    squeue.chmod(0o755)
    controller = study.start_stalling(PATH=f"{squeue.parent}:{study.env['PATH']}")
    slowness = study.write("slow", "")
    until(slowness.read_text)
    os.killpg(controller.pid, signal.SIGINT)
    slowness.unlink()
    assert controller.wait() != 0
    assert_recovers(study, "was cancelled", finished=1)


def test_a_cancelled_job_lasts_until_its_supervisor_has_said_why(study):
    controller = study.start_stalling()
    supervisor = supervisor_of(study)
    study.cluster.run("scancel", *study.queue())
    until(lambda: not study.queue())
    assert not supervisor.is_running()
    assert controller.wait() == 0
    assert study.status()["small"]["state"] == "stale"
    assert_recovers(study, "was cancelled", finished=1)


@pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGHUP, marks=slow)])
def test_a_job_is_adopted_after_its_controller_has_died(study, number):
    controller = interrupted(study)
    (supervisor := supervisor_of(study)).suspend()  # so that the job outlasts the next call's start
    os.killpg(controller.pid, number)
    controller.wait()
    kept = study.stored()
    second = study.start("results/points.csv")
    until(lambda: "small is running as Slurm job" in second.output())
    supervisor.resume()
    assert second.wait() == 0, second.output()
    assert len(study.jobs()) == 1
    assert_complete(study, kept)


@slow
@pytest.mark.parametrize("index", [0, 1], ids=["batch host", "other node"])
def test_a_node_goes_down(study, index):
    cluster, controller = study.cluster, interrupted(study)
    kept = study.stored()
    listed = cluster.run("squeue", "-h", "-o", "%N").strip()
    node = cluster.run("scontrol", "show", "hostnames", listed).split()[index]
    cluster.power_off(node)
    cluster.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
    try:
        assert controller.wait() == 0, controller.output()
    finally:
        cluster.start_node(node)
    assert_complete(study, kept)


@slow
def test_preemption(study):
    controller = interrupted(study)
    kept = study.stored()
    everything = f"--nodes={len(study.cluster.nodes)}"
    study.cluster.run("srun", "--partition=urgent", everything, "--exclusive", "true")
    assert controller.wait() == 0, controller.output()
    assert_complete(study, kept)


@slow
def test_the_supervisor_is_killed(study):
    controller = study.start_stalling()
    supervisor_of(study).kill()
    assert controller.wait() == 1
    assert_recovers(study, "ended without a word", finished=1)


@slow
def test_a_full_disk(study):
    study.results.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=48m", "tmpfs", study.results], check=True)
    try:
        controller = interrupted(study)
        filler = study.results / "filler"
        with pytest.raises(OSError, match="No space"), filler.open("wb", buffering=0) as file:
            while True:
                file.write(bytes(4096))
        assert controller.wait() == 1
        filler.unlink()
        assert_recovers(study, "No space left", finished=2)
    finally:
        subprocess.run(["umount", "--lazy", study.results], check=True)


@slow
def test_a_truncated_stored_file(study):
    study.run()
    kept = study.stored()
    path, content = kept.popitem()
    path.write_bytes(content[:100])
    study.run("report")
    assert len(study.points()) == len(POINTS) - 1
    assert "is damaged" in study.run()
    assert_complete(study, kept, invalid=1)


@slow
def test_two_calls_at_once(study):
    first = interrupted(study)
    assert study.status()["small"]["state"] == "running"
    assert "New jobs: 0" in study.run()
    assert first.wait() == 0
    assert_complete(study, {})


@slow
@pytest.mark.parametrize("option", ["--forceall", "--delete-all-output"])
def test_forcing_and_deleting_spare_the_measurements(study, option):
    study.run()
    kept = study.stored()
    study.run(option)
    study.run()
    assert len(study.jobs()) == 1
    assert study.logs("decode-0-node1")
    assert_complete(study, kept)


@slow
@pytest.mark.parametrize("fault", ["slow-load:25", "ignore-sigterm"])
def test_what_is_no_reason_to_fail(study, fault):
    study.configure(patience={"start_s": 15})
    study.run(SERVEMAKE_SIM_FAULT=fault)
    assert_complete(study, {})


@slow
def test_running_out_of_memory_is_remembered(study):
    fault = {"SERVEMAKE_SIM_FAULT": "oom-above:3", "SERVEMAKE_SIM_SPEED": "0.2"}
    assert "ran out of GPU memory" in study.run(status=1, **fault)
    kept = study.stored()
    assert len(kept) == 2
    assert "rerun=small" in study.run(status=1)
    assert len(study.jobs()) == 1
    assert "ran out of GPU memory" in study.report()
    study.run("--config", "rerun=small")
    assert_complete(study, kept, invalid=2)


@slow
def test_an_edit_does_not_reach_a_queued_job(study):
    cluster = study.cluster
    cluster.run("scontrol", "update", "PartitionName=batch", "State=DOWN")
    try:
        controller = study.start()
        until(study.queue)
        assert study.status()["small"]["state"] == "queued"
        study.write("recipes/mine/small.yaml", "not: [a recipe")
        study.write("config/config.yaml", "not: [a config")
    finally:
        cluster.run("scontrol", "update", "PartitionName=batch", "State=UP")
    assert controller.wait() == 0, controller.output()
    assert len(study.stored()) == len(POINTS)
