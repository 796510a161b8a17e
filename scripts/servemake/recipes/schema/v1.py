"""Defines srt-slurm's older layout, and translates it to schema 2."""

from servemake.recipes.recipe import Common, UnusedKey
from servemake.recipes.schema import v2
from servemake.recipes.schema.benchmark import Benchmark
from servemake.recipes.schema.v2 import Count, Free, GpuCount, Location, Positive, Section, Text
from servemake.recipes.yaml.blocks import Block, Items, error_at, located

MODES = {"prefill": "prefill", "decode": "decode", "agg": "aggregated"}


class LegacyResources(v2.Resources, frozen=True, kw_only=True):
    prefill_nodes: Count | None = None
    prefill_workers: Count | None = None
    gpus_per_prefill: GpuCount | None = None
    prefill_critical: bool = True
    decode_nodes: Count | None = None
    decode_workers: Count | None = None
    gpus_per_decode: GpuCount | None = None
    decode_critical: bool = True
    agg_nodes: Count | None = None
    agg_workers: Count | None = None
    gpus_per_agg: GpuCount | None = None
    agg_critical: bool = True


class ByMode(Section, frozen=True, kw_only=True):
    prefill: Free = {}
    decode: Free = {}
    aggregated: Free = {}


class KvEvents(Section, frozen=True, kw_only=True):
    prefill: bool | Free = False
    decode: bool | Free = False
    aggregated: bool | Free = False


class MooncakeStore(Section, frozen=True, kw_only=True):
    container: str | None = None
    env: Text = {}
    master_extra_args: list[str] = []
    store_config: Free = {}


class Backend(v2.EngineOptions, frozen=True, kw_only=True):
    prefill_environment: Text = {}
    decode_environment: Text = {}
    aggregated_environment: Text = {}
    prefill_extra_args: list[str] = []
    decode_extra_args: list[str] = []
    aggregated_extra_args: list[str] = []
    sglang_config: ByMode = ByMode()
    vllm_config: ByMode = ByMode()
    trtllm_config: ByMode = ByMode()
    mocker_config: ByMode = ByMode()
    kv_events_config: bool | KvEvents = False
    mooncake_kv_store: MooncakeStore = MooncakeStore()


class LegacyFrontend(v2.FrontendSpec, frozen=True, kw_only=True):
    orchestrator_placement: Location = "head"
    dedicated_node: bool = False


class LegacyBenchmark(Benchmark, frozen=True, kw_only=True):
    client_placement: Location = "head"
    client_dedicated_node: bool = False


class LegacyDynamo(v2.Dynamo, frozen=True, kw_only=True):
    version: str | None = None
    wheel: str | None = None
    hash: str | None = None
    cargo_patches: list[str] = []


class Infra(Section, frozen=True, kw_only=True):
    etcd_nats_dedicated_node: bool = False
    nats_max_payload_mb: Positive | None = None


class LegacySpec(Common, frozen=True, kw_only=True):
    resources: LegacyResources
    backend: Backend = Backend()
    frontend: LegacyFrontend = LegacyFrontend()
    dynamo: LegacyDynamo = LegacyDynamo()
    benchmark: LegacyBenchmark = LegacyBenchmark()
    infra: Infra = Infra()


def translate(data: Block) -> list[UnusedKey]:
    """Rewrites valid data in place. Every moved key keeps its line."""
    backend = data.child("backend")
    unused = _move_roles(data, backend)
    _move_services(data, backend)
    _move(data, "backend", data, "engine")
    _move_placement(data.child("frontend"), "orchestrator_placement", "dedicated_node")
    _move_placement(data.child("benchmark"), "client_placement", "client_dedicated_node")
    if data["frontend"].get("type") == "sglang":
        data["frontend"]["type"] = "sglang-router"
    dynamo = data.child("dynamo")
    renamed = {"version": "pypi", "wheel": "wheel", "hash": "rev", "cargo_patches": "patches"}
    for old, new in renamed.items():
        if old in dynamo:
            _move(dynamo, old, dynamo.child("source", dynamo.places.get(old)), new)
    return unused


def _move(source: Block, old: str, target: Block, new: str) -> None:
    if (value := source.pop(old, None)) is not None:
        target.put(new, value, source.places.get(old))


def _move_roles(data: Block, backend: Block) -> list[UnusedKey]:
    resources, unused = data["resources"], []
    configs, events = _engine_configs(backend), backend.pop("kv_events_config", None)
    if not isinstance(events, Block):
        wanted = dict.fromkeys(("prefill", "decode"), True) if events else {}
        events = located(wanted, backend.places.get("kv_events_config"))
    roles = data.child("roles", data.places.get("resources"))
    for name, mode in MODES.items():
        role = Block()
        _move(resources, f"{name}_nodes", role, "nodes")
        _move(resources, f"{name}_workers", role, "workers")
        is_used = bool(role.get("nodes") or role.get("workers"))
        _move(resources, f"gpus_per_{name}", role, "gpus")
        _move(resources, f"{name}_critical", role, "critical")
        _move(backend, f"{mode}_environment", role, "env")
        _move(backend, f"{mode}_extra_args", role, "extra_args")
        _move(configs, mode, role, "args")
        if is_used:
            _move(events, mode, role, "kv_events")
            place = role.places.get("nodes") or role.places.get("workers")
            if "workers" not in role:
                raise error_at(f"`resources` needs the key `{name}_workers`.", place)
            roles.put(name, role, place)
        else:
            reason = f"there are no {name} workers"
            unused += [
                UnusedKey(f"{name} {k}", reason, role.places.get(k)) for k in role if role[k]
            ]
    return unused


def _engine_configs(backend: Block) -> Block:
    engine = backend.get("type", "sglang")
    configs = {name: backend.pop(f"{name}_config", None) for name in _CONFIGURED}
    for name, config in configs.items():
        if config and name != engine and engine in _CONFIGURED:
            cause = f"`{name}_config` needs `backend.type: {name}`, but the type is {engine}."
            raise error_at(cause, backend.places.get(f"{name}_config"))
    return configs.get(engine) or Block()


_CONFIGURED = ("sglang", "vllm", "trtllm", "mocker")


def _move_services(data: Block, backend: Block) -> None:
    services = data.setdefault("services", Items())
    place, infra = data.places.get("infra"), data.pop("infra", None) or Block()
    if infra.get("etcd_nats_dedicated_node"):
        etcd = {"name": "etcd", "type": "etcd", "placement": {"node": "dedicated"}}
        services.append(located(etcd, infra.places.get("etcd_nats_dedicated_node")))
    if size := infra.get("nats_max_payload_mb"):
        nats = {"name": "nats", "type": "nats", "options": {"max_payload_mb": size}}
        services.append(located(nats, place))
    if (store := backend.pop("mooncake_kv_store", None)) is not None:
        place = backend.places.get("mooncake_kv_store")
        master = located({"name": "mooncake-master", "type": "mooncake-master"}, place)
        _move(store, "container", master, "container")
        _move(store, "master_extra_args", master, "args")
        _move(store, "store_config", master.child("options", place), "store_config")
        _move(store, "env", master["options"], "worker_env")
        services.append(master)


def _move_placement(block: Block, location: str, dedicated: str) -> None:
    if block.pop(dedicated, False):
        if block.get(location, "head") != "head":
            raise error_at(f"`{dedicated}` needs `{location}: head`.", block.places.get(location))
        block.put(location, "dedicated", block.places.get(dedicated))
    if location in block:
        _move(block, location, block.child("placement", block.places.get(location)), "node")
