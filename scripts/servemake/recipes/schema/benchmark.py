"""Defines the keys that say what is measured, and what is recorded beside it."""

from typing import Annotated, Literal

from msgspec import Meta

from servemake.recipes.schema.goals import Accuracy, SearchGoal
from servemake.recipes.schema.v2 import Free, Natural, PlacementSpec, Port, Positive, Section, Text

LOAD_TYPES = ("sa-bench", "sglang-bench")  # servemake's own client sends these
InputLengths = Annotated[list[Positive], Meta(min_length=1, max_length=100)]
Repeats = Annotated[int, Meta(ge=1, le=100)]


class Benchmark(Section, frozen=True, kw_only=True):
    type: str = "manual"
    keep_alive: bool = False
    placement: PlacementSpec = PlacementSpec()
    colocate_with_frontend: bool = True
    # Load
    isl: Positive | InputLengths | None = None
    osl: Positive | None = None
    concurrencies: list[Positive] | str = []
    req_rate: Annotated[float, Meta(gt=0)] | Literal["inf"] = "inf"
    random_range_ratio: Annotated[float, Meta(ge=0, le=1)] = 0.8
    num_prompts_mult: Positive = 10
    min_prompts: Natural = 0
    num_warmup_mult: Natural = 2
    num_warmups: Natural | None = None
    seed: Natural = 0
    use_chat_template: bool = True
    custom_tokenizer: str | None = None
    tokenizer_mode: str | None = None
    dataset_name: Literal["random", "custom"] = "random"
    dataset_path: str | None = None
    reuse_http_connections: bool = False
    repeats: Repeats = 1
    arrivals: Literal["poisson", "constant", "gamma"] = "poisson"
    burstiness: Annotated[float, Meta(gt=0)] = 1.0
    open_loop: bool = False
    chat_endpoint: bool = False
    ignore_eos: bool = True
    prefix_tokens: Natural = 0
    turns: Positive = 1
    repeat_prompts: bool = False
    trace_speed: Annotated[float, Meta(gt=0)] | None = None
    trace_block_tokens: Positive | None = None
    trace_time_unit: Literal["ms", "s"] | None = None
    trace_lengths: Literal["whole", "new"] | None = None
    slow_down_sleep_time: float | None = None
    slow_down_wait_time: float | None = None
    search: bool | SearchGoal = False
    # Accuracy
    accuracy: Accuracy = Accuracy()
    external: bool = False  # gsm8k, gpqa and lm-eval run srt-slurm's script
    num_examples: Positive | None = None
    max_tokens: Positive | None = None
    num_threads: Positive | None = None
    num_shots: Natural | None = None
    repeat: Repeats | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    max_context_length: Positive | None = None
    categories: list[str] = []
    # Other harnesses
    command: str | None = None
    checkout: str | None = None  # of InferenceX, for its single-node scripts
    env: Text = {}
    container_image: str | None = None
    ttft_threshold_ms: Positive | None = None
    itl_threshold_ms: Positive | None = None
    mooncake_workload: str | None = None
    trace_file: str | None = None
    aiperf_package: str | None = None
    aiperf_args: Free = {}
    aiperf_server_metrics: bool = False
    num_requests: Positive | None = None
    concurrency: Positive | None = None
    prefix_ratios: list[float] | str = []
    agentperf_client_dir: str | None = None
    agentperf_config: str | None = None
    export_node_metrics: bool = False
    stream_output: bool = False
    sweep: Free | None = None

    @property
    def input_lengths(self) -> list[int]:
        """The values of `isl`, shortest first."""
        given = self.isl if isinstance(self.isl, list) else [self.isl]
        return sorted({length for length in given if length})

    @property
    def searches_length(self) -> bool:
        return isinstance(self.search, SearchGoal) and self.search.goal == "length"

    @property
    def longest_isl(self) -> int | None:
        """The longest input that is sent, if the recipe decides that."""
        return None if self.searches_length else max(self.input_lengths, default=None)


class ProfileWindow(Section, frozen=True, kw_only=True):
    start_step: Natural | None = None
    stop_step: Natural | None = None
    capture_scope: Literal["selected", "all"] = "selected"
    worker_index: Natural = 0
    worker_rank: Natural = 0

    @property
    def steps(self) -> tuple[int, int]:
        start = self.start_step or 0
        return start, start + 10 if self.stop_step is None else self.stop_step


class Profiling(Section, frozen=True, kw_only=True):
    type: Literal["none", "torch", "nsys", "nsys-time", "rocprofv3"] = "none"
    prefill: ProfileWindow | None = None
    decode: ProfileWindow | None = None
    aggregated: ProfileWindow | None = None
    extra_nsys_args: list[str] = []
    nsys_trace: str = "cuda,nvtx"
    trace_fork_before_exec: bool | None = None
    capture_range_end: str = "stop"
    nsys_library_paths: list[str] = []
    delay_secs: Natural | None = None
    duration_secs: Positive | None = None
    benchmark_duration_secs: Positive = 300
    kernel_trace: bool | None = None  # rocprofv3; default: unless a process holds several DP ranks

    def window(self, role: str) -> ProfileWindow | None:
        return {"prefill": self.prefill, "decode": self.decode, "agg": self.aggregated}[role]


class Exporter(Section, frozen=True, kw_only=True):
    container_image: str
    port: Port
    command: str | None = None
    binary: str | None = None
    kind: str | None = None
    gpu_labels: Free | None = None
    gpu_metrics: Free | None = None


class TelemetrySpec(Section, frozen=True, kw_only=True):
    enabled: bool = True
    provider: str | None = None
    required: bool = False
    dcgm_exporter: Exporter | None = None
    default_frequency: Annotated[float, Meta(gt=0)] | None = None  # seconds between samples
    collect_interval_ms: Positive | None = None
    storage_subdir: str = "power"
    clock_sync_check: bool = True
    startup_timeout_seconds: float = 30
    request_timeout_seconds: float = 2
    collector_join_timeout_seconds: float | None = None
    cpu_power_exporter: Free | None = None
    cpu_power: Free | None = None


class Observability(Section, frozen=True, kw_only=True):
    enabled: bool = False
    enable_otel: bool = False
    otel_endpoint: str | None = None
    scrape_metrics: bool | None = None
    scrape_interval_seconds: float = 1.0
    scrape_output: str | None = None
    build_dashboard: bool | None = None
    tachometer: Free | None = None
    nsys: Free | None = None


class ModelIdentity(Section, frozen=True, kw_only=True):
    repo: str | None = None
    revision: str | None = None


class ContainerIdentity(Section, frozen=True, kw_only=True):
    image: str | None = None


class Identity(Section, frozen=True, kw_only=True):
    model: ModelIdentity = ModelIdentity()
    container: ContainerIdentity = ContainerIdentity()
    frameworks: Text = {}
