"""What the runtimes that cannot run here are given, as their documentation asks for it."""

import pytest
from msgspec.structs import replace

from servemake.cluster.assets.disks import Disk
from servemake.cluster.assets.resolve import resolve_assets
from servemake.cluster.containers.images import source_of
from servemake.cluster.scripts.render import render_scripts
from servemake.errors import InputError
from servemake.formats.differences import changes
from servemake.formats.results import Provenance
from servemake.job.diagnosis.signatures import recognise


@pytest.fixture
def scripts(make_launch, tmp_path):
    (tmp_path / "some-model").mkdir()

    def render(**changes):
        launch = make_launch(**changes)
        return render_scripts(replace(launch, assets=resolve_assets(launch, Disk())))

    return render


@pytest.mark.parametrize(
    ("image", "runtime", "source"),
    [
        ("nvcr.io/nvidia/x:1", "pyxis", "docker://nvcr.io#nvidia/x:1"),
        ("docker.io/org/x:1", "pyxis", "docker://org/x:1"),
        ("org/x:1@sha256:ab", "pyxis", "docker://org/x:sha256:ab"),
        ("nvcr.io#nvidia/x:1", "apptainer", "docker://nvcr.io/nvidia/x:1"),
        ("host:5000/x:1@sha256:ab", "apptainer", "docker://host:5000/x@sha256:ab"),
        ("nginx:1.27.4", "podman", "docker.io/nginx:1.27.4"),
    ],
)
def test_each_runtime_gets_an_image_in_its_own_notation(image, runtime, source):
    assert source_of(image, runtime) == source


def test_pyxis_imports_once_and_every_process_starts_from_the_file(scripts):
    files = scripts()
    assert [name for name in files if name.startswith("start/prepare")] == [
        "start/prepare-image-0-node0.sh"
    ]
    for name in ("decode-0-node1", "frontend-0-node0", "etcd-node0"):
        assert ".cache/servemake/images/vllm-vllm-openai-v1-" in files[f"start/{name}.sh"]


def test_docker_pulls_on_every_node_that_runs_the_image(scripts):
    assert sum(name.startswith("start/prepare") for name in scripts(runtime="docker")) == 2


def test_a_recipes_pyxis_option_replaces_its_opposite(scripts):
    start = scripts(srun_options={"container-mount-home": ""})["start/decode-0-node1.sh"]
    assert "--container-mount-home" in start
    assert "--no-container-mount-home" not in start


def test_a_path_that_pyxis_cannot_mount_is_refused(scripts):
    with pytest.raises(InputError, match="path with a space"):
        scripts(extra_mount=["/my data:/data"])


def test_without_a_container_dynamo_is_not_installed(scripts):
    assert "pip install" in scripts()["commands/decode-0-node1.sh"]
    assert "pip install" not in scripts(runtime="none")["commands/decode-0-node1.sh"]


def test_digests_of_two_runtimes_do_not_make_an_image_stale():
    old = Provenance(image_digest="sqsh:1")
    assert changes(old.conditions, Provenance(image_digest="sqsh:2").conditions)
    assert not changes(old.conditions, Provenance(image_digest="layers:2").conditions)


@pytest.mark.parametrize(
    ("line", "is_fatal"),
    [
        ("INFO 01-02 [logger.py:43] Received request: prompt: 'fix CUDA out of memory'", False),
        ("\x1b[32mINFO\x1b[0m the user wrote: NCCL error", False),
        ("[2027-01-02] Receive: obj=GenerateReqInput(text='an EngineDeadError')", False),
        ("UCX  ERROR bind(fd=9 addr=0.0.0.0:5) failed: Address already in use", False),
        ("[TRT-LLM] [W] CUDA out of memory during warmup", False),
        ("RuntimeError: NCCL error: unhandled error (run with NCCL_DEBUG=INFO for details)", True),
        ("(Worker_TP0 pid=7) ERROR 01-02 torch.OutOfMemoryError: CUDA out of memory.", True),
        ("ERROR main.parse_args: Unknown arguments specified: ['--x']", True),
    ],
)
def test_only_a_real_failure_makes_a_process_a_suspect(line, is_fatal):
    assert getattr(recognise(line), "fatal", False) == is_fatal


@pytest.mark.parametrize(("runtime", "has_ranks"), [("pyxis", True), ("docker", False)])
def test_slurm_starts_tensorrt_llms_ranks_only_where_mpi_reaches_them(scripts, runtime, has_ranks):
    role = {"args": {"tensor-parallel-size": None, "max-num-seqs": None, "tensor_parallel_size": 2}}
    files = scripts(runtime=runtime, engine="trtllm", roles={"prefill": role, "decode": role})
    assert ("--ntasks-per-node=2" in files["start/decode-0-node1.sh"]) == has_ranks
    assert ("trtllm-llmapi-launch" in files["commands/decode-0-node1.sh"]) == has_ranks
