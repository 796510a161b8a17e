"""Defines the site file, which describes one cluster. It accepts all keys of srtslurm.yaml."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Runtime = Literal["pyxis", "docker", "podman", "apptainer", "none"]


def doc(text: str, **limits: Any) -> Meta:
    return Meta(description=text, **limits)


class Site(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    cluster: Annotated[str, doc("The cluster's name. Another name measures everything anew.")] = ""

    default_account: Annotated[str | None, doc("Slurm account, unless the recipe has one.")] = None
    default_partition: Annotated[str | None, doc("Slurm partition, unless the recipe has one.")] = (
        None
    )
    default_time_limit: Annotated[
        str | None, doc("Time limit in Slurm's notation, unless the recipe has one.")
    ] = None
    default_sbatch_directives: Annotated[
        dict[str, str], doc("sbatch options for every job. The recipe wins key by key.")
    ] = {}
    default_health_check: Annotated[
        dict[str, int], doc("max_attempts and interval_seconds, unless the recipe has them.")
    ] = {}
    use_gpus_per_node_directive: Annotated[bool, doc("Ask Slurm for the GPUs of each node.")] = True
    use_segment_sbatch_directive: Annotated[
        bool, doc("Pass --segment=NODES where sbatch knows it, for a site that demands the option.")
    ] = False
    use_exclusive_sbatch_directive: Annotated[
        bool, doc("Pass --exclusive. Without it, jobs still ask for all CPUs of their nodes.")
    ] = True
    max_nodes: Annotated[int | None, doc("The most nodes that all jobs hold at once.")] = None
    compute_python: Annotated[
        str | None,
        doc("A Python with servemake installed, for compute nodes of another CPU architecture."),
    ] = None

    hosts: Annotated[list[str], doc("The hosts of --profile ssh, as ssh knows them.")] = []
    ssh_options: Annotated[list[str], doc("Extra arguments for ssh, such as [-F, FILE].")] = []

    runtime: Annotated[
        Runtime | None, doc("The container runtime. Default: pyxis under Slurm, else docker.")
    ] = None
    runtime_options: Annotated[list[str], doc("Extra arguments for the container runtime.")] = []
    runtime_environment: Annotated[
        dict[str, str],
        doc("Variables for the container runtime on the nodes, such as ENROOT_CACHE_PATH."),
    ] = {}
    sudo_docker: Annotated[
        bool, doc("Run `sudo docker` on the nodes whose daemon refuses the user.")
    ] = False
    trust_remote_code: Annotated[
        bool, doc("Let the load client run a model's prompt encoder, whatever the recipe says.")
    ] = False
    containers: Annotated[dict[str, str], doc("Image aliases: name to image or file.")] = {}
    model_paths: Annotated[dict[str, str], doc("Model aliases: name to folder.")] = {}
    model_folders: Annotated[
        list[str], doc("Folders that hold models by name, or as a Hugging Face cache.")
    ] = []
    preflight: Annotated[
        bool, doc("false: absolute paths of models and images may exist on the compute nodes only.")
    ] = True
    default_mounts: Annotated[dict[str, str], doc("Mounts: host path to container path.")] = {}
    default_bash_preamble: Annotated[str, doc("Shell lines run before every process.")] = ""
    srtctl_root: Annotated[
        str | None, doc("An srt-slurm checkout. Its configs/ is mounted at /configs.")
    ] = None
    configs_folder: Annotated[str | None, doc("The folder mounted at /configs.")] = None
    workspace_folder: Annotated[str | None, doc("The folder mounted at /infmax-workspace.")] = None
    recipe_folders: Annotated[
        list[str], doc("More folders that hold the recipes which master configs point to.")
    ] = []
    cache_folder: Annotated[
        str | None, doc("Where imported images, Dynamo builds and JIT caches are kept.")
    ] = None
    preparation_partition: Annotated[
        str | None,
        doc("A partition where one node imports images, builds Dynamo and checks flags first."),
    ] = None

    gpus_per_node: Annotated[int | None, doc("For recipes that do not say.")] = None
    gpu_type: Annotated[str | None, doc("For recipes that do not say.")] = None
    visible_devices_env: Annotated[
        str | None, doc("The variable that masks GPUs. Default: by the recipe's GPU type.")
    ] = None
    network_interface: Annotated[str | None, doc("The interface that carries node addresses.")] = (
        None
    )
    fabric_subnet: Annotated[
        str | None, doc("Finds the interface and RDMA devices by subnet, such as 10.0.0.0/16.")
    ] = None
    nginx_raise_ulimit: Annotated[bool, doc("Let nginx open 1,048,576 files.")] = False
    recipe_defaults: Annotated[
        dict[str, dict[str, Any]],
        doc("Per image glob, recipe keys that apply where the recipe is silent."),
    ] = {}
    rehearse_with_real: Annotated[
        list[Literal["worker", "frontend", "proxy", "service"]],
        doc("Kinds of process that a rehearsal starts from PATH instead of simulating."),
    ] = []
