"""A plan holds everything that is needed to launch one deployment. Any text may hold symbols."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from servemake.formats.deployment import Deployment, RoleName
from servemake.formats.points import Command, Point
from servemake.recipes.schema.endpoint import EndpointSpec

ProcessKind = Literal["worker", "frontend", "proxy", "service", "client"]


class _Part(Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Listener(_Part, frozen=True, kw_only=True):
    node_index: int
    port: int
    health_path: str | None = None  # None: an open port is enough


class Fallback(_Part, frozen=True, kw_only=True):
    """Adapts a command to an older program. Which version an image has shows only on the node."""

    source: str  # a file or folder of an installed Python package, such as vllm/engine
    flag: str  # if `source` does not mention it, the flag and its value leave the command
    words: tuple[str, ...] = ()  # and these are added
    env: dict[str, str] = {}


class Process(_Part, frozen=True, kw_only=True):
    name: str  # unique in the plan and safe as a file name, such as prefill-0-node1
    kind: ProcessKind
    role: str  # prefill, decode, agg, frontend, nginx, etcd, ...
    node_index: int
    argv: tuple[str, ...]
    env: dict[str, str] = {}
    unset_env: tuple[str, ...] = ()
    worker_index: int = 0
    node_rank: int = 0
    gpus: tuple[int, ...] = ()
    image: str | None = None  # after site aliases; None runs on the host
    ports: tuple[int, ...] = ()  # must be free on its node
    waits_for: tuple[Listener, ...] = ()  # all start at once; the command runs when these answer
    prepared: bool = False  # runs the setup script and the Dynamo install first
    preamble: str = ""  # shell lines
    mpi_nodes: tuple[int, ...] = ()  # one step over these nodes, with a task for each GPU
    srun_options: dict[str, str] = {}  # complete for this step; "" gives a bare option
    critical: bool = True
    fallbacks: tuple[Fallback, ...] = ()


class Worker(_Part, frozen=True, kw_only=True):
    role: RoleName
    index: int
    health: Listener | None = None
    metrics: tuple[Listener, ...] = ()  # each serves /metrics
    follower_metrics: tuple[Listener, ...] = ()  # its other nodes, which may serve /metrics too
    control: Listener | None = None  # rank 0; takes profiling calls


class ReadinessPlan(_Part, frozen=True, kw_only=True):
    # How each of the frontends tells its workers. With "workers", only their own health does.
    protocol: Literal["dynamo", "sglang-router", "vllm-router", "workers"]
    frontends: tuple[Listener, ...]
    prefill: int
    decode: int  # aggregated workers count here
    timeout_s: int  # the recipe's health_check
    step_timeout_s: int = 0  # what the recipe allows the engine for one step

    @property
    def longest_step_s(self) -> int:
        """How long a request may wait while the workers compute, as when a kernel compiles."""
        return max(self.timeout_s, self.step_timeout_s)


class LogRules(_Part, frozen=True, kw_only=True):
    known_lines_count: bool = True  # whether the lines that we know as fatal shorten a wait
    fatal_patterns: tuple[str, ...] = ()  # the recipe's own, which end the job at once


class DynamoInstall(_Part, frozen=True, kw_only=True):
    source: Literal["version", "wheel", "hash", "top_of_tree"]
    reference: str = ""
    repository: str | None = None
    cargo_patches: tuple[str, ...] = ()


class Allocation(_Part, frozen=True, kw_only=True):
    """The allocation combines the recipe's Slurm settings with the site's defaults."""

    account: str | None = None
    partition: str | None = None
    time_limit_minutes: int = 60
    tasks_per_node: int = 1
    directives: dict[str, str] = {}  # "" gives a bare option


class Mount(_Part, frozen=True, kw_only=True):
    host: str  # $VAR and ~ are expanded at submission
    container: str
    read_only: bool = False


class Plan(_Part, frozen=True, kw_only=True):
    deployment: Deployment
    processes: tuple[Process, ...]
    workers: tuple[Worker, ...]
    endpoint: Listener
    readiness: ReadinessPlan
    served_model_name: str
    model_path: str  # after site aliases: a folder, a file, a name to look for, or hf:ID
    points: tuple[Point, ...]
    client_node_index: int = 0
    client: Process | None = None  # what a Command point runs
    client_serves: bool = False  # the harness starts the server, so `processes` are not started
    keep_alive: bool = False
    log_rules: LogRules = LogRules()
    trusts_remote_code: bool = False
    files: dict[str, str] = {}  # name in LOG_DIR to content
    mounts: tuple[Mount, ...] = ()  # the site's and the recipe's
    model_stage_dir: str | None = None
    setup_script: str | None = None
    dynamo_install: DynamoInstall | None = None
    allocation: Allocation = Allocation()
    remote: EndpointSpec | None = None  # set if the server is already up; then nothing is launched
    gpu_vendor: Literal["nvidia", "amd"] | None = None  # None: it runs without GPUs

    def client_of(self, point: Command, name: str) -> Process:
        assert self.client
        level = {"CONC": str(point.level)} if point.level else {}
        return replace(self.client, name=name, env=self.client.env | level)
