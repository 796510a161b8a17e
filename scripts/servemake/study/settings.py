"""Reads config/config.yaml, with --config laid over it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from servemake.bundle import CONFIG_FILE
from servemake.cluster.job_spec import Timeouts
from servemake.metrics.settings import ReportSettings
from servemake.recipes.catalogs.filters import MasterFilters
from servemake.recipes.schema.site import doc
from servemake.recipes.schema.tune import TuneOverrides
from servemake.recipes.yaml.structs import convert_struct, read_struct
from servemake.study.additions import AddingSettings


class Settings(AddingSettings, frozen=True, kw_only=True, forbid_unknown_fields=True):
    recipes: Annotated[
        tuple[str, ...], doc("Files, folders, globs or master configs that may be measured.")
    ] = ("recipes/quickstart",)
    only: Annotated[
        tuple[str, ...], doc("Measures only the recipes whose name or topology matches a glob.")
    ] = ()
    rerun: Annotated[
        tuple[str, ...], doc("Measures the matching recipes again, though they are fresh.")
    ] = ()
    site: Annotated[
        str | None, doc("The site file. Default: config/site.yaml, else srtslurm.yaml.")
    ] = None
    rehearse: Annotated[bool, doc("Runs the launch scripts with the simulator.")] = False
    budget: (
        Annotated[float, doc("The most GPU-hours that one call may use.", gt=0, le=10**9)] | None
    ) = None
    image: Annotated[
        str | None,
        doc("Runs the selected recipes on this image. A tag that has moved is followed."),
    ] = None
    filters: Annotated[
        MasterFilters, doc("Which entries of master configs are taken. Each is a --config key too.")
    ] = MasterFilters()
    tune: Annotated[
        bool | TuneOverrides,
        doc("The selected recipes are candidates. Only those that may win are measured."),
    ] = False
    patience: Annotated[Timeouts, doc("When a job is taken to have hung.")] = Timeouts()

    @property
    def for_report(self) -> ReportSettings:
        return ReportSettings(**{n: getattr(self, n) for n in ReportSettings.__struct_fields__})


def read_settings(overrides: Mapping[str, Any], file: Path = CONFIG_FILE) -> Settings:
    settings = read_struct(file, Settings) if file.exists() else Settings()
    merged = msgspec.to_builtins(settings) | dict(overrides)
    if isinstance(settings.tune, TuneOverrides) and (given := overrides.get("tune", False)):
        in_file = msgspec.to_builtins(settings.tune)
        if given is True or isinstance(given, dict):  # else the conversion says what is wrong
            merged["tune"] = in_file if given is True else in_file | given
    for name in overrides.keys() & MasterFilters.__struct_fields__:
        value = merged.pop(name)
        if isinstance(merged["filters"], dict):  # else the conversion says what is wrong
            is_several = isinstance(value, str) and "," in value
            merged["filters"] |= {name: comma_separated([value]) if is_several else value}
    return convert_struct(merged, Settings, "--config")


def comma_separated(values: Iterable[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]
