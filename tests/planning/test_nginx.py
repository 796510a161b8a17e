"""Gives the planned configuration to the real nginx."""

import subprocess

import pytest

from servemake.planning import symbols


@pytest.mark.parametrize("affinity", [False, True])
def test_nginx_accepts_its_configuration(plan_with, need, tmp_path, affinity):
    frontend = {"enable_multiple_frontends": True, "nginx_session_affinity": affinity}
    plan = plan_with(frontend=frontend, roles={"decode": {"nodes": 2, "workers": 2}})
    folders = {"SCRATCH_DIR": str(tmp_path), "LOG_DIR": str(tmp_path)}

    def resolved(text):
        return symbols.substitute(text, lambda name: folders.get(name, "127.0.0.77"))

    (tmp_path / "nginx.conf").write_text(resolved(plan.files["nginx.conf"]))
    [proxy] = (process for process in plan.processes if process.kind == "proxy")
    command = [need("nginx"), "-t", *map(resolved, proxy.argv[1:])]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert plan.files["nginx.conf"].count(":8180") == 2
