import os
import signal
from itertools import combinations
from pathlib import Path

from servemake.store.layout import job_name
from tests.studies import until


def folders_on_hosts(study):
    settings = "".join(path.read_text() for path in study.results.glob("jobs/*/scripts/job.env"))
    names = [line.partition("=")[2] for line in settings.splitlines() if "_JOB_DIR" in line]
    assert names
    return [name for name in names if Path(name).exists()]


def test_deployments_take_turns_on_the_hosts_and_files_come_back(ssh_study):
    study = ssh_study
    for number in range(2):
        study.recipe(f"{number}.yaml", name=f"load-{number}", environment={"N": str(number)})
    study.recipe(
        "custom.yaml",
        environment={"HF_TOKEN": "a secret 'value'"},
        benchmark={"type": "custom", "command": "echo ${#HF_TOKEN} > $LOG_DIR/result.txt"},
    )
    study.measure()
    assert [point["valid"] for point in study.points() if point["isl"]] == ["true"] * 4
    (result,) = study.results.glob("jobs/*/logs/result.txt")
    assert result.read_text() == "16\n"
    assert "on n0" in study.logs("decode-0-node1")

    def holding(job):
        progress = (study.results / "jobs" / job_name(job["id"]) / "progress.log").read_text()
        hosts = set(progress.splitlines()[0].removeprefix("starting: ").split(", "))
        return hosts, job["timeline"][1]["start"], job["timeline"][-1]["end"]

    for (hosts, start, end), (others, since, till) in combinations(map(holding, study.jobs()), 2):
        assert not hosts & others or end < since or till < start
    assert not study.processes()
    assert not folders_on_hosts(study)


def test_nothing_stays_behind_when_the_controller_is_killed(ssh_study):
    study = ssh_study
    study.recipe(benchmark={"osl": 200}, environment={"SERVEMAKE_SIM_FAULT": "ignore-sigterm"})
    controller = study.start()
    study.wait_for_point(2)
    assert study.processes()
    os.killpg(controller.pid, signal.SIGKILL)
    until(lambda: not study.processes() and not folders_on_hosts(study), 20)
    study.measure()
    assert len(study.stored()) == 2


def test_an_unknown_host_key_is_refused(ssh_study):
    study = ssh_study
    study.recipe()
    study.site(
        ssh_options=["-o", "UserKnownHostsFile=/dev/null", "-F", str(study.cluster.ssh_config)]
    )
    assert "Host key verification failed" in study.measure(status=1)
    assert not study.stored()
