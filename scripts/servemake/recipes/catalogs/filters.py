"""Filters choose the entries of a master config. An empty filter takes all."""

from msgspec import Struct

from servemake.recipes.schema.v2 import Positive
from servemake.recipes.yaml.blocks import find_value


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

    def takes_entry(self, key: str, entry: object) -> bool:
        prefixes = tuple(prefix.lower() for prefix in self.model_prefix)
        labels = {"precision": self.precision, "framework": self.framework, "runner": self.runner}
        return key.lower().startswith(prefixes or "") and all(
            _is_among(find_value(entry, name), wanted) for name, wanted in labels.items()
        )

    def takes_lengths(self, *spellings: str) -> bool:
        return any(_is_among(spelling, self.seq_lens) for spelling in spellings)

    def concurrencies(self, given: tuple[int, ...]) -> tuple[int, ...]:
        kept = tuple(value for value in given if value >= (self.min_conc or 0))
        if kept and self.max_conc:
            kept = tuple(value for value in kept if value <= self.max_conc) or (self.max_conc,)
        return (min(kept),) if kept and self.smoke else kept


def _is_among(value: object, wanted: tuple[str, ...]) -> bool:
    return not wanted or str(value).lower() in map(str.lower, wanted)
