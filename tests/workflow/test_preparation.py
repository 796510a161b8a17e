"""What is found out on one node, or on none, before a job is queued."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from tests.programs import MOCKERS, put_on_path


def test_a_flag_that_the_program_refuses_keeps_only_its_recipe_from_the_queue(slurm_study, need):
    study = slurm_study
    put_on_path(study, need, "dynamo", "etcd", "nats-server")
    study.site(preparation_partition="urgent")
    study.recipe("good.yaml", **MOCKERS, name="good")
    decode = {"args": {"tensor-parallel-size": None, "no-such-flag": 3}}
    study.recipe("worker.yaml", **MOCKERS | {"roles": MOCKERS["roles"] | {"decode": decode}})
    study.recipe("frontend.yaml", **MOCKERS, frontend={"args": {"no-such-mode": "kv"}})
    output = study.run(status=1)
    assert output.count("has been submitted as Slurm job") == 1
    assert [point["recipe"] for point in study.points() if point["valid"] == "true"] == ["good"] * 2
    for told in ("refuses a flag of decode", "--no-such-flag", "--no-such-mode"):
        assert told in output
        assert told in study.report()
    assert not study.queue()


def test_a_missing_service_stops_its_recipe_before_any_host_is_used(ssh_study):
    ssh_study.recipe(
        **MOCKERS, services=[{"name": "etcd", "type": "etcd", "command": "no-such-etcd"}]
    )
    assert "no-such-etcd is neither on PATH" in ssh_study.measure(status=1)
    assert not ssh_study.logs("*")


def test_compute_nodes_use_their_own_python(slurm_study, tmp_path):
    """The login node's Python refuses to start on them, as one for another CPU would."""
    study = slurm_study
    packages = [Path(find_spec(name).origin).parents[1] for name in ("servemake", "snakemake")]
    for name in ("login", "compute"):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / name], check=True)
        (site,) = (tmp_path / name).glob("lib/*/site-packages")
        (site / "packages.pth").write_text("".join(f"{folder}\n" for folder in packages))
        is_wrong = "==" if name == "compute" else "!="
        (site / "cpu.pth").write_text(f"import os; os.uname()[1] {is_wrong} 'head' and os._exit(9)")
    launcher = tmp_path / "login/bin/snakemake"
    launcher.write_text(f"#!{tmp_path}/login/bin/python\nfrom snakemake.cli import main\nmain()\n")
    launcher.chmod(0o755)
    study.env["PATH"] = f"{launcher.parent}:{study.env['PATH']}"
    study.recipe(benchmark={"placement": {"node": "last_decode"}})
    study.site(compute_python=str(tmp_path / "compute/bin/python"))
    study.measure()
    assert [point["valid"] for point in study.points()] == ["true"] * 2
