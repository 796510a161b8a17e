"""Filters choose the entries of a master config. An empty filter takes all."""

from msgspec import Struct

from servemake.recipes.schema.v2 import Positive


class MasterFilters(
    Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    model_prefix: tuple[str, ...] = ()  # the entry's key starts with one of these
    precision: tuple[str, ...] = ()
    framework: tuple[str, ...] = ()
    runner: tuple[str, ...] = ()
    seq_lens: tuple[str, ...] = ()  # 1k1k, 8k1k or ISL_OSL
    min_conc: Positive | None = None
    max_conc: Positive | None = None
    smoke: bool = False  # only the lowest concurrency of each

    def concurrencies(self, given: tuple[int, ...]) -> tuple[int, ...]:
        kept = tuple(value for value in given if value >= (self.min_conc or 0))
        if kept and self.max_conc:
            kept = tuple(value for value in kept if value <= self.max_conc) or (self.max_conc,)
        return (min(kept),) if kept and self.smoke else kept
