"""The rendered scripts, run by bash around a program that prints its arguments and variables."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from servemake.cluster.assets.disks import Disk
from servemake.cluster.assets.resolve import provide, resolve_assets
from servemake.cluster.launch import Assets
from servemake.cluster.scripts.render import render_scripts, write_scripts
from servemake.cluster.scripts.shell import NODE_SCRIPTS
from servemake.job.nodes.facts import NodeFacts
from servemake.job.nodes.group import Nodes
from servemake.job.preparation.run import lacks_files
from servemake.recipes.schema.site import Site
from servemake.store.layout import Layout
from tests.studies import until

PRINT = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
HALF_NODE = {"resources": {"gpus_per_node": 4}, "roles": {"decode": {"gpus": 2}}}


@pytest.fixture
def run(make_launch, tmp_path):
    """Runs a worker's command as if in a container whose home and cache lie in `tmp_path`."""

    def run_worker(env=None, before=(), role="decode", **changes):
        launch = make_launch(dynamo={"install": False}, **changes)
        old = next(one for one in launch.plan.processes if one.role == role)
        argv = (*before, sys.executable, "-c", PRINT, *old.argv)
        worker = replace(old, argv=argv, waits_for=())
        plan = replace(launch.plan, processes=(worker,))
        launch = replace(launch, plan=plan, assets=Assets(images={worker.image: "image"}))
        folder = Layout(tmp_path / "results").job("job")
        write_scripts(launch, folder)
        Nodes(launch, folder, ["localhost"], "job").stand_in_for_all(NodeFacts())
        script = folder.scripts / f"commands/{worker.name}.sh"
        script.write_text(script.read_text().replace("/jit_cache", str(tmp_path / "jit")))
        home = tmp_path / f"home{len(list(tmp_path.glob('home*')))}"
        home.mkdir()
        base = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "HOME": str(home)}
        command = ["bash", folder.scripts / "guard.sh", "test", script]
        output = subprocess.check_output(
            command, env=base | (env or {}), stdin=subprocess.DEVNULL, text=True
        )
        return json.loads(output.splitlines()[-1])

    return run_worker


def install(folder, file, text):
    path = folder / "packages" / file
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return {"PYTHONPATH": str(folder / "packages")}


@pytest.mark.parametrize(("source", "knows"), [('"--device-ids"', True), ("", False)])
def test_a_vllm_without_device_ids_gets_a_mask(run, tmp_path, source, knows):
    argv, env = run(install(tmp_path, "vllm/engine/arg_utils.py", source), **HALF_NODE)
    assert ("--device-ids" in argv, "0,1" in argv) == (knows, knows)
    assert env.get("CUDA_VISIBLE_DEVICES") == (None if knows else "0,1")
    assert "--max-num-seqs" in argv


def test_an_old_dynamo_is_told_its_role_in_its_own_way(run, tmp_path):
    argv, _ = run(install(tmp_path, "dynamo/vllm/args.py", '"--is-decode-worker"'))
    assert argv[-3:] == ["--is-decode-worker", "--connector", "none"]
    assert not {"--disaggregation-mode", "decode"} & set(argv)
    argv, _ = run(install(tmp_path, "dynamo/vllm/backend_args.py", '"--disaggregation-mode"'))
    assert "--disaggregation-mode" in argv
    assert "--connector" not in argv


def test_hip_counts_within_the_mask_that_slurm_sets(run):
    slurm = dict.fromkeys(("ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"), "6,7")
    _, env = run(slurm, resources={"gpu_type": "mi355x"})
    assert {name: value for name, value in env.items() if "VISIBLE" in name} == {
        "ROCR_VISIBLE_DEVICES": "6,7",
        "HIP_VISIBLE_DEVICES": "0,1",
    }


def test_a_hub_cache_that_is_not_mounted_gives_way_to_ours(run, tmp_path):
    model = {"path": "hf:org/model"}
    assert run({"HF_HOME": "/absent"}, model=model)[1]["HF_HOME"] == "/servemake_cache/huggingface"
    assert run({"HF_HOME": str(tmp_path)}, model=model)[1]["HF_HOME"] == str(tmp_path)


def test_kernels_are_built_on_the_node_and_reach_the_next_job_without_their_locks(run, tmp_path):
    build = (
        "mkdir -p ~/.cache/flashinfer; sleep 0.5; touch ~/.cache/flashinfer/{a.so,a.lock}; "
        f'for _ in $(seq 300); do ls {tmp_path}/jit/*.tar 2>&- && break; sleep 0.1; done; exec "$@"'
    )
    (tmp_path / "jit").mkdir()
    _, env = run({"SERVEMAKE_KERNEL_PAUSE_S": "0.1"}, ("bash", "-c", build, "build"))
    assert "FLASHINFER_WORKSPACE_BASE" not in env
    until(lambda: list(tmp_path.glob("jit/*.tar")), 1)
    Path(env["HOME"]).rename(tmp_path / "gone")
    _, env = run()
    assert [path.name for path in Path(env["HOME"], ".cache/flashinfer").iterdir()] == ["a.so"]


def test_a_worker_starts_where_it_may_write_neither_cache_nor_home(run):
    assert "--max-num-seqs" in run({"HOME": "/proc"})[0]


def test_the_runtime_gets_the_sites_variables_and_the_image_not_the_logins_python(
    make_launch, monkeypatch
):
    monkeypatch.setenv("USER", "ada")
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    site = Site(runtime_environment={"ENROOT_CACHE_PATH": "/tmp/$USER/$HF_TOKEN"})
    launch = replace(make_launch(site), assets=Assets(images={"vllm/vllm-openai:v1": "/i.sqsh"}))
    files = render_scripts(launch)
    for name in ("prepare-image-0-node0", "decode-0-node1"):
        assert "env 'ENROOT_CACHE_PATH=/tmp/ada/$HF_TOKEN' srun" in files[f"start/{name}.sh"]
    assert "unset PYTHONPATH" in files["start/decode-0-node1.sh"]
    assert (
        "unset PYTHONPATH"
        not in render_scripts(make_launch(runtime="none"))["start/decode-0-node1.sh"]
    )


def test_dynamos_wheels_leave_the_images_packages_alone(make_launch, tmp_path):
    files = render_scripts(make_launch(dynamo={"source": {"wheel": "1.2.0"}}))
    script = files["commands/decode-0-node1.sh"]
    lines = script[script.index("install=(") :].split("\n)\n")[0]
    calls = subprocess.check_output(
        ["bash", "-c", f'python3() {{ echo "$*"; false; }}\n{lines}; :']
    )
    first, second = calls.decode().splitlines()
    assert "--no-deps" in first and "--no-index" in first
    assert "--no-deps" in second


@pytest.mark.parametrize(("status", "called"), [(0, "docker run"), (1, "sudo")])
def test_docker_goes_through_sudo_only_where_the_daemon_refuses_the_user(tmp_path, status, called):
    (tmp_path / "docker").write_text(
        f"#!/bin/sh\n[ $1 = version ] && exit {status}\necho docker $1"
    )
    (tmp_path / "sudo").write_text("#!/bin/sh\necho sudo")
    for program in tmp_path.iterdir():
        program.chmod(0o755)
    command = ["/bin/bash", NODE_SCRIPTS / "docker.sh", "run"]
    assert subprocess.check_output(command, env={"PATH": str(tmp_path)}, text=True) == f"{called}\n"


@pytest.mark.parametrize("runtime", ["docker", "pyxis"])
def test_a_squashed_root_can_write_logs_and_caches_as_the_users_group(
    make_launch, tmp_path, runtime
):
    (tmp_path / "some-model").mkdir()
    launch, folder = make_launch(runtime=runtime), Layout(tmp_path / "results").job("job")
    launch = provide(replace(launch, assets=resolve_assets(launch, Disk())), folder, Disk())
    write_scripts(launch, folder)
    start = (folder.scripts / "start/decode-0-node1.sh").read_text()
    assert (f"--group-add={os.getgid()}" in start) == (runtime == "docker")
    for path in (folder.logs, Path(launch.assets.cache)):
        assert (path.stat().st_mode & 0o2070 == 0o2070) == (runtime == "docker")


def test_dynamo_is_built_once_for_each_kind_of_cpu(make_launch, tmp_path):
    """The build runs for real, with a `git` and a `maturin` that only make its folders."""
    (tmp_path / "some-model").mkdir()
    launch = make_launch(dynamo={"source": {"git": "/dynamo", "rev": "a" * 40}})
    launch = replace(launch, assets=replace(resolve_assets(launch, Disk()), images={}))
    folder, builds = Layout(tmp_path / "results").job("job"), tmp_path / "builds"
    write_scripts(launch, folder)
    script = folder.scripts / "commands/prepare-dynamo-0.sh"
    script.write_text(script.read_text().replace("/servemake_cache", launch.assets.cache))
    tools = dict.fromkeys(("python3", "apt-get", "cargo"), "") | {
        "git": 'mkdir -p "$SCRATCH_DIR/dynamo/lib/bindings/python"',
        "maturin": f'echo >>{builds}; mkdir "$4"; touch "$4/runtime.whl"',
    }
    (tmp_path / "bin").mkdir()
    for name, text in tools.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)

    def builds_after_a_job_on(machine, model):
        facts = NodeFacts(machine=machine, cpu_model=model)
        Nodes(launch, folder, ["localhost"], "job").stand_in_for_all(facts)
        command = ["bash", folder.scripts / "guard.sh", "test", script]
        env = {"PATH": f"{tmp_path}/bin:{os.defpath}", "HOME": str(tmp_path)}
        subprocess.run(command, env=env, stdin=subprocess.DEVNULL, check=True)
        return len(builds.read_text())

    assert builds_after_a_job_on("x86_64", "GenuineIntel-6-143") == 1
    assert builds_after_a_job_on("x86_64", "GenuineIntel-6-143") == 1
    assert (lacks_files(launch, "x86_64"), lacks_files(launch, "aarch64")) == (False, True)
    assert builds_after_a_job_on("x86_64", "AuthenticAMD-25-17") == 2
    assert builds_after_a_job_on("aarch64", "0x41-0xd4f") == 3
    assert not lacks_files(launch, "aarch64")
