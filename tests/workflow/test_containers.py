"""Apptainer and podman themselves, with an image from a registry of the test's own."""

import json
import os
import secrets
import signal
import subprocess
import zipfile
from contextlib import suppress

import psutil
import pytest

from servemake.cluster.scripts.shell import NODE_SCRIPTS
from tests.cluster import SUBNET
from tests.programs import ENVS, MOCKERS, MODEL, installed
from tests.studies import merged, until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

REGISTRY = f"{SUBNET}.254:5000"
WHEELS = ENVS / "image/wheels"
ONE_WORKER = {"prefill": None, "decode": None, "agg": {"nodes": 1, "workers": 1}}
SLOW = {"engine": {"type": "mocker", "speedup_ratio": 1}, "benchmark": {"osl": 500}}
RUNTIME_OPTIONS = {
    "apptainer": ["--no-privs"],
    # crun refuses hybrid cgroups, and podman's default limits may be above what root may set.
    "podman": ["--runtime=runc", "--ulimit=nofile=4096", "--ulimit=nproc=4096"],
}
SETUP = """\
test -e /model/config.json && ! touch /servemake/probe /data/probe || exit 1
echo "set up with a secret of ${#HF_TOKEN} characters: $HF_TOKEN"
echo "patching: except torch.OutOfMemoryError"
cat /data/greeting
touch /usr/bin/marker
"""


@pytest.fixture(scope="module")
def image(cluster, need, tmp_path_factory):
    folder, name = tmp_path_factory.mktemp("registry"), f"{REGISTRY}/test:{secrets.token_hex(4)}"
    settings = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder)}},
        "http": {"addr": REGISTRY},
        "log": {"level": "error", "accesslog": {"disabled": True}},
    }
    (folder / "config.yml").write_text(json.dumps(settings))
    serve = cluster.on("head", need("docker-registry"), "serve", folder / "config.yml")
    podman, files = need("podman"), installed(ENVS / "image/image.tar")
    with subprocess.Popen(serve) as registry:
        try:
            cluster.run(podman, "import", "--quiet", files, name)
            cluster.run(podman, "push", "--quiet", "--tls-verify=false", name)
            yield name
        finally:
            registry.kill()
            cluster.run(podman, "rmi", "--force", name)


def set_up(study, need, image, setup=SETUP, runtime="apptainer", **changes):
    configs = study.write("configs/setup.sh", setup).parent
    study.write("data/greeting", "hello from a mount\n")
    for program in ("etcd", "nats-server"):
        (configs / program).write_bytes(need(program).read_bytes())
        (configs / program).chmod(0o755)
    # An import takes minutes, so the tests share it.
    images = study.root.parents[1] / "images"
    images.mkdir(exist_ok=True)
    (study.root / "cache").mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (study.root / "cache/images").symlink_to(images)
        (study.cluster.folder / "bin").symlink_to(need("apptainer").parent)  # for the ssh hosts
    path = f"{study.env['PATH']}{os.pathsep}{need('apptainer').parent}"
    study.env |= {"APPTAINER_NO_HTTPS": "1", "PATH": path}
    study.site(
        runtime=runtime,
        runtime_options=RUNTIME_OPTIONS[runtime],
        configs_folder=str(configs),
        cache_folder=str(study.root / "cache"),
        default_mounts={str(study.root / "data"): "/data:ro", str(WHEELS): "/srtctl-wheels"},
        ssh_options=["-F", str(study.cluster.ssh_config), "-o", "SendEnv=APPTAINER_NO_HTTPS"],
    )
    contained = {
        "model": {"path": str(MODEL), "container": image},
        "setup_script": "setup.sh",
        "dynamo": {"source": {"wheel": next(WHEELS.iterdir()).name.split("-")[1]}},
        "environment": {"HF_TOKEN": "a secret 'value'", "PIP_NO_INDEX": "1"},
    }
    study.recipe(**merged(MOCKERS, contained) | changes)


def kill_supervisor(study):
    for node in ("head", "n01"):
        for process in study.cluster.processes(node):
            with suppress(psutil.Error):
                if "servemake.job" in process.cmdline():
                    process.send_signal(signal.SIGKILL)


def test_an_image_is_imported_and_checked_ahead_of_the_queue(slurm_study, need, image):
    study = slurm_study
    frontend = {"enable_multiple_frontends": True, "nginx_container": image}
    set_up(study, need, image, frontend=frontend)
    study.site(preparation_partition="urgent")
    assert "preparing on the partition urgent" in study.run()
    assert [point["valid"] for point in study.points()] == ["true"] * 2
    log = study.logs("decode-0-node1")
    assert "a secret of 16 characters: <secret>" in log
    assert "hello from a mount" in log
    assert "Successfully installed ai-dynamo" in log
    assert study.logs("prepare-flags-*").count("the flags are accepted") == 3
    assert study.logs("prepare-image-*").count("servemake: importing") == 1
    assert not study.processes()

    set_up(study, need, image, frontend=frontend, benchmark={"concurrencies": [1, 2, 4]})
    assert "preparing" not in study.run()
    assert len(study.stored()) == 3


def containers_of(study, image):
    return study.cluster.run("podman", "ps", "--all", "--quiet", f"--filter=ancestor={image}")


@pytest.mark.parametrize("launcher", ["ssh", "slurm"])
def test_podman_serves_a_disaggregated_deployment(request, need, image, launcher):
    study = request.getfixturevalue(f"{launcher}_study")
    set_up(study, need, image, runtime="podman")
    study.run()
    assert [point["valid"] for point in study.points()] == ["true"] * 2
    log = study.logs("decode-0-node1")
    assert "a secret of 16 characters: <secret>" in log
    assert "hello from a mount" in log
    assert study.jobs()[0]["provenance"]["image_digest"].startswith("layers:")
    assert not study.processes()
    until(lambda: not containers_of(study, image), 30)


@pytest.mark.parametrize("launcher", ["ssh", "slurm"])
def test_podman_leaves_nothing_after_a_killed_supervisor(request, need, image, launcher):
    study = request.getfixturevalue(f"{launcher}_study")
    set_up(study, need, image, runtime="podman", roles=ONE_WORKER, **SLOW)
    controller = study.start()
    until(lambda: study.stored() or controller.poll(), 400)
    assert study.processes("worker"), controller.output()
    assert containers_of(study, image)
    kill_supervisor(study)
    until(lambda: not study.processes() and not containers_of(study, image), 30)
    assert controller.wait(120) == 1


def test_a_missing_image_or_program_is_found_ahead_of_the_queue(slurm_study, need, image):
    study = slurm_study
    set_up(study, need, f"{REGISTRY}/test:absent")
    study.site(preparation_partition="urgent")
    study.run(status=1)
    assert "could not fetch" in study.report()
    set_up(study, need, image, roles=ONE_WORKER, dynamo={"install": False})
    (study.root / "configs/etcd").unlink()
    study.run(status=1)
    assert "etcd is missing in" in study.report()
    assert not study.logs("etcd-*")


# Stand-ins for the compilers: Dynamo's Rust build needs the internet. They copy its real wheels.
BUILD_TOOLS = """\
for tool in cargo protoc cmake cc apt-get; do ln -sf /bin/true /usr/local/bin/$tool; done
echo 'echo built >>/logs/builds; mkdir $4; cp /srtctl-wheels/*runtime* $4' >/usr/local/bin/maturin
chmod +x /usr/local/bin/maturin
cat /usr/local/lib/libbnxt_re-rdmav34.so || true
"""
BACKEND = """\
import glob, os, shutil
def build_wheel(folder, *_, **__):
    return os.path.basename(shutil.copy(glob.glob("/srtctl-wheels/ai_dynamo-*")[0], folder))
"""


def test_a_commit_of_dynamo_is_built_once_and_amd_workers_get_the_hosts_rdma_library(
    slurm_study, need, image
):
    study = slurm_study
    system = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    source = study.write("data/dynamo/pyproject.toml", system).parent
    study.write("data/dynamo/backend.py", BACKEND)
    study.write("data/dynamo/lib/bindings/python/Cargo.toml", "")
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "A commit"]):
        study.cluster.run(*git, *arguments)
    with zipfile.ZipFile(study.root / "data/maturin-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("maturin-1.dist-info/METADATA", "Name: maturin\nVersion: 1\n")
        wheel.writestr("maturin-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("maturin-1.dist-info/RECORD", "")
    library = study.write("lib/libbnxt_re-rdmav34.so", "the host's library\n")
    commit = study.cluster.run(*git, "rev-parse", "HEAD").strip()
    set_up(
        study,
        need,
        image,
        BUILD_TOOLS,
        dynamo={"source": {"git": "/data/dynamo", "rev": commit}},
        resources={"gpu_type": "mi355x"},
        environment={"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_FIND_LINKS": "/data"},
        extra_mount=[f"{library.parent}:/host/usr/local/lib"],
    )
    study.run()
    assert [point["valid"] for point in study.points()] == ["true"] * 2
    (builds,) = study.results.glob("jobs/*/logs/builds")
    assert builds.read_text() == "built\n"
    assert "the host's library" in study.logs("decode-0-node1")


@pytest.mark.parametrize("launcher", ["ssh", "slurm"])
def test_no_container_outlives_a_killed_supervisor(request, need, image, launcher):
    study = request.getfixturevalue(f"{launcher}_study")
    set_up(study, need, image, roles=ONE_WORKER, **SLOW)
    controller = study.start()
    until(lambda: study.stored() or controller.poll(), 400)
    assert study.processes("worker"), controller.output()
    assert "a secret of 16 characters: <secret>" in study.logs("agg-0-node0")
    containers = {
        parent
        for process in study.processes()
        for parent in process.parents()
        if "apptainer" in " ".join(parent.cmdline()).lower()
        and parent in study.cluster.processes("n01")
    }
    containers |= {child for parent in containers for child in parent.children(recursive=True)}
    assert containers
    kill_supervisor(study)
    until(lambda: not study.processes() and not psutil.wait_procs(containers, 0.1)[1], 30)
    assert controller.wait(120) == 1


@pytest.mark.parametrize("runtime", ["podman", "apptainer"])
def test_an_image_that_is_fetched_again_has_the_same_digest(
    cluster, need, image, tmp_path, runtime
):
    registries = tmp_path / "registries.conf"
    registries.write_text(f'[[registry]]\nlocation = "{REGISTRY}"\ninsecure = true\n')
    settings = [f"CONTAINERS_REGISTRIES_CONF={registries}", "APPTAINER_NO_HTTPS=1"]
    script = ["env", f"PATH={os.environ['PATH']}:{need(runtime).parent}", *settings, "bash"]

    def fetch(number):
        names = [tmp_path / f"{number}.sif", f"docker://{image}"]
        if runtime == "podman":
            names = [image, image]
            if number:
                cluster.run("podman", "rmi", image)
        return cluster.run(*script, NODE_SCRIPTS / "image.sh", runtime, *names).split()[-1]

    first = fetch(0)
    assert first == fetch(1)
    assert first.startswith({"podman": "layers:", "apptainer": "sif:"}[runtime])
