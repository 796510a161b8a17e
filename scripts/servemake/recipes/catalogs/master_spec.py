"""Defines the keys of an InferenceX master config's entries."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from servemake.recipes.schema.v2 import Count, GpuCount, Positive
from servemake.recipes.yaml.blocks import Block, Key, Place, error_at, find_place

_LENGTH_LABELS = {(1024, 1024): "1k1k", (8192, 1024): "8k1k", (1024, 8192): "1k8k"}
Concurrency = Annotated[int, Meta(ge=1, le=1_000_000)]


class _Part(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, rename="kebab"):
    pass


class Workers(_Part, frozen=True, kw_only=True):
    num_worker: Count = 1
    gpus_per_worker: GpuCount | None = None
    tp: GpuCount = 1
    ep: GpuCount = 1
    dp_attn: bool = False
    pp: GpuCount = 1
    dcp_size: GpuCount = 1
    pcp_size: GpuCount = 1
    hardware: str | None = None
    additional_settings: list[Annotated[str, Meta(pattern="^[A-Za-z_][A-Za-z0-9_]*=")]] = []


class Pool(Workers, frozen=True, kw_only=True):
    num_worker: Count
    tp: GpuCount


class Item(Workers, frozen=True, kw_only=True):
    """An item's own parallel sizes are those of a single-node worker."""

    prefill: Pool = Pool(num_worker=0, tp=1)
    decode: Pool = Pool(num_worker=0, tp=1)
    worker: Workers | None = None
    srt_recipe: str | None = None
    eval_srt_recipe: str | None = None
    num_nodes: Count | None = None
    power: bool = False
    cpu_power: bool = False
    conc_list: list[Concurrency] = []
    conc_start: Concurrency | None = None
    conc_end: Concurrency | None = None
    spec_decoding: Literal["none", "mtp", "draft_model"] = "none"
    router: Any = None
    kv_p2p_transfer: str | None = None
    kv_offloading: str | None = None
    kv_offload_backend: Any = None


class Scenario(_Part, frozen=True, kw_only=True):
    search_space: list[Item]
    duration: Positive = 3600
    dram_utilization: float | None = None
    trace_source: str | None = None


class FixedLengths(_Part, frozen=True, kw_only=True):
    search_space: list[Item]
    isl: Positive
    osl: Positive
    require_power: bool = False


class Scenarios(_Part, frozen=True, kw_only=True):
    fixed_seq_len: list[FixedLengths] = []
    agentic_coding: list[Scenario] = []


class Entry(_Part, frozen=True, kw_only=True):
    image: str
    model: str
    model_prefix: str
    runner: str
    precision: str
    framework: str
    multinode: bool
    disagg: bool = False
    router: Any = None
    kv_p2p_transfer: str | None = None
    srt_recipe_dir: str = ""
    scenarios: Scenarios = Scenarios()
    seq_len_configs: list[FixedLengths] = []


@dataclass(frozen=True)
class Run:
    """A run is one item of an entry's search space, and so one deployment."""

    key: str
    entry: Entry
    scenario: FixedLengths | Scenario
    item: Item
    place: Place | None
    written_scenario: Block
    index: int

    def place_of(self, *keys: Key) -> Place | None:
        """Returns where a key of the item was written."""
        return find_place(self.written_scenario, "search-space", self.index, *keys)

    @property
    def lengths(self) -> str:
        if isinstance(self.scenario, Scenario):
            return "agentic"
        isl, osl = self.scenario.isl, self.scenario.osl
        return _LENGTH_LABELS.get((isl, osl), f"{isl}_{osl}")

    @property
    def settings(self) -> dict[str, str]:
        """Both roles' lists make one environment."""
        pools = filter(None, (self.item.prefill, self.item.decode, self.item.worker))
        return dict(text.split("=", 1) for pool in pools for text in pool.additional_settings)

    @property
    def link(self) -> str | None:
        """Returns the item's recipe, as FILE or FILE:VARIANT."""
        if not self.item.srt_recipe:
            return self.settings.get("CONFIG_FILE")
        if not self.entry.srt_recipe_dir:
            return self.item.srt_recipe
        nodes = "multi" if self.entry.multinode else "single"
        folder = f"benchmarks/{nodes}_node/srt-slurm-recipes/{self.entry.srt_recipe_dir}"
        return f"{folder}/{self.item.srt_recipe}"

    @property
    def concurrencies(self) -> tuple[int, ...]:
        listed, start, end = self.item.conc_list, self.item.conc_start, self.item.conc_end
        if listed and not (start or end):
            return tuple(listed)
        if listed or not start or not end or start > end:
            cause = "an item needs either `conc-list`, or `conc-start` up to `conc-end`."
            raise error_at(cause, self.place)
        return (*(start << n for n in range(end.bit_length()) if start << n < end), end)

    def number(self, setting: str, default: int) -> int:
        text = self.settings.get(setting, str(default))
        if not (text.isdecimal() and len(text) < 5):
            raise error_at(f"{setting} must be a whole number, not `{text}`.", self.place)
        return int(text)
