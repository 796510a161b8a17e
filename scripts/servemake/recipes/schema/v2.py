"""Defines a recipe's keys in srt-slurm's schema 2. Every other layout is translated to these."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

Count = Annotated[int, Meta(ge=0, le=4096)]
GpuCount = Annotated[int, Meta(ge=1, le=4096)]
Positive = Annotated[int, Meta(ge=1, le=2**53)]  # what every stored format can hold
Natural = Annotated[int, Meta(ge=0, le=2**53)]
Port = Annotated[int, Meta(ge=1, le=65535)]
Text = dict[str, str]
Free = dict[str, Any]


class Section(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class Model(Section, frozen=True, kw_only=True):
    path: str
    container: str
    precision: str
    stage_dir: str | None = None


class Resources(Section, frozen=True, kw_only=True):
    gpu_type: str = ""
    gpus_per_node: Annotated[int, Meta(ge=1, le=128)] = 4
    spread_workers: bool = False
    het_jobs: bool = False


class Slurm(Section, frozen=True, kw_only=True):
    account: str | None = None
    partition: str | None = None
    time_limit: str | None = None


class EngineOptions(Section, frozen=True, kw_only=True):
    type: str = "sglang"
    served_model_name: str | None = None
    gpu_type: str | None = None
    # vllm
    connector: str | None = "nixl"
    read_mode: bool = True
    dp_launch_mode: Literal["per_node", "per_gpu"] = "per_node"
    set_visible_devices: bool = False
    set_cuda_visible_devices: bool = False
    vllm_serve_binary: str = "vllm"
    allow_prefill_decode_colocation: bool = False
    allow_prefill_decode_colocation_across_nodes: bool = False
    failover: Free | None = None
    # trtllm
    publish_metrics: bool = False
    publish_events_and_metrics: bool | None = None
    numa_cpu_bind: bool = False
    numa_memory_bind: bool | Literal["local"] | None = None
    sequential_node_start: Count = 0
    # mocker
    engine_type: str = "vllm"
    speedup_ratio: float = 100.0
    decode_speedup_ratio: float = 1.0
    data_parallel_size: Positive = 1
    num_gpu_blocks_override: Positive = 16384
    max_num_seqs: Positive = 256
    max_num_batched_tokens: Positive = 8192
    block_size: Positive | None = None
    num_workers: Positive = 1
    startup_time: float | None = None
    kv_transfer_bandwidth: float | None = None
    kv_cache_dtype: str | None = None
    enable_prefix_caching: bool = True
    enable_chunked_prefill: bool = True
    preemption_mode: str | None = None
    # command
    command: list[str] | str = []
    health_path: str = "/v1/models"


class Role(Section, frozen=True, kw_only=True):
    nodes: Count | Literal["colocate"] | None = None
    workers: Count
    gpus: GpuCount | None = None
    gpu_indices: list[Count | Annotated[list[Count], Meta(min_length=1)]] = []
    env: Text = {}
    args: Free = {}
    extra_args: list[str] = []
    kv_events: bool | Free = False
    srun_options: Text = {}
    container: str | None = None
    engine: str | EngineOptions | None = None
    critical: bool = True
    restart: str | Free = "never"
    sidecar: bool = False


class Roles(Section, frozen=True, kw_only=True):
    prefill: Role | None = None
    decode: Role | None = None
    agg: Role | None = None


Location = Literal["head", "first_decode", "last_decode", "dedicated"]


class PlacementSpec(Section, frozen=True, kw_only=True):
    node: Location = "head"


class FrontendSpec(Section, frozen=True, kw_only=True):
    type: str = "dynamo"
    args: Free = {}
    env: Text = {}
    container_image: str | None = None
    placement: PlacementSpec = PlacementSpec()
    numa_bind: bool = False
    enable_multiple_frontends: bool = True
    num_additional_frontends: Count = 9
    nginx_container: str = "nginx:1.27.4"
    nginx_raise_ulimit: bool | None = None
    nginx_session_affinity: bool = False
    nginx_session_affinity_header: Annotated[str, Meta(pattern=r"^[\w-]+$")] = "X-Dynamo-Session-ID"
    nginx_keepalive_timeout: Annotated[str, Meta(pattern=r"^\d+[a-z]*$")] = "600s"
    worker_selection: Free = {}
    ctx_router: Free = {}
    gen_router: Free = {}
    server_config_extra: Free = {}


class DynamoSource(Section, frozen=True, kw_only=True):
    pypi: str | None = None
    wheel: str | None = None
    git: str | None = None
    rev: str | None = None
    sha: str | None = None
    top_of_tree: bool = False
    patches: list[str] = []


class Dynamo(Section, frozen=True, kw_only=True):
    install: bool = True
    source: DynamoSource = DynamoSource()
    top_of_tree: bool = False
    request_plane: Literal["tcp", "nats", "http"] = "tcp"
    event_plane: Literal["nats", "zmq"] | None = None
    sidecar: bool = False


class HealthCheck(Section, frozen=True, kw_only=True):
    max_attempts: Positive = 180
    interval_seconds: Positive = 10
    fatal_log_markers: bool = True
    extra_fatal_log_patterns: list[str] = []


class Probe(Section, frozen=True, kw_only=True):
    port: Port
    path: str = "/health"
    status: int = 200


class ServiceReadiness(Section, frozen=True, kw_only=True):
    port: Port | None = None
    tcp: Probe | None = None
    http: Probe | None = None
    log: Free | None = None
    timeout_seconds: Positive = 120
    interval_seconds: Positive = 2


class ServicePlacement(Section, frozen=True, kw_only=True):
    node: (
        Literal[
            "head", "infra", "dedicated", "prefill", "decode", "agg", "workers", "compute", "all"
        ]
        | None
    ) = None
    pool: str | None = None
    per: Literal["node", "worker"] = "node"


class ServiceOptions(Section, frozen=True, kw_only=True):
    max_payload_mb: Positive | None = None
    store_config: Free = {}
    worker_env: Text = {}
    port: Port | None = None


class Service(Section, frozen=True, kw_only=True):
    name: Annotated[str, Meta(pattern=r"^\w[\w.-]*$")]
    type: str = "generic"
    command: list[str] | str = []
    args: list[str] = []
    container: str | None = None
    env: Text = {}
    preamble: str = ""
    placement: ServicePlacement = ServicePlacement()
    start: Literal["infra", "before_workers", "after_frontend"] | None = None
    readiness: ServiceReadiness = ServiceReadiness()
    critical: bool | None = None
    enabled: bool = True
    external: str | None = None
    options: ServiceOptions = ServiceOptions()
    inherit_discovery_env: bool = True
    cpus_per_task: Positive | None = None
    cpu_bind: str | None = None
    srun_options: Text = {}
    metrics: Any = None
    nodes: Count = 0
    terminal: bool = False
    source: Free | None = None
    build_command: list[str] = []
    build_timeout_seconds: Positive = 1800
