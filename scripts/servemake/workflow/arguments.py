"""Reads what a call of Snakemake asks for: its settings, its launcher and its targets."""

from collections.abc import Mapping, Sequence
from typing import Any

from servemake.errors import InputError
from servemake.recipes.catalogs.filters import MasterFilters
from servemake.study.catalog import Variant
from servemake.workflow.snakemake_internals import Snakemake

# Snakemake reads values as YAML, which makes a list of the glob [12] and a number of 1024_128.
TEXT_SETTINGS = ("only", "rerun", "site", "image")
TEXT_OR_LIST_SETTINGS = ("recipes", "model_prefix", "precision", "framework", "runner", "seq_lens")
# The ssh profile marks itself with a resource, because --config would replace a profile's config.
SSH_RESOURCE = "over_ssh"


def overrides(argv: Sequence[str], config: Mapping[str, Any]) -> dict[str, Any]:
    if sum(word.partition("=")[0] in ("--config", "-C") for word in argv) > 1:
        raise InputError(
            "A second --config would silently replace the first. "
            "Write all settings after one: --config A=1 B=2."
        )
    typed = dict(word.removeprefix("--config=").partition("=")[::2] for word in argv if "=" in word)
    settings = dict(config)
    for name in (name for name in config if name in typed):
        text = typed[name]
        if not text.strip():  # a shell variable that is not set must not lift a limit
            raise InputError(f"--config {name}= has no value. Give one, or leave the setting out.")
        is_list = text.startswith("[") and text.endswith("]")
        if name in TEXT_SETTINGS or (name in TEXT_OR_LIST_SETTINGS and not is_list):
            settings[name] = text
    return settings


def check_filters(config: Mapping[str, Any], variants: Sequence[Variant]) -> None:
    """A call that asks for smoke=true must not measure whole recipes instead."""
    given = [name for name in (*MasterFilters.__struct_fields__, "filters") if config.get(name)]
    if given and not any(variant.is_from_master for variant in variants):
        raise InputError(
            f"{given[0]}= filters only master configs, and none is selected. "
            "Choose among other recipes with only=."
        )


def wants_profiles(targets: Sequence[str]) -> bool:
    asked = [t == "profile" or "/profiles/" in t for t in targets]
    if any(asked) and not all(asked):
        raise InputError("`profile` starts its deployments in another way. Ask for it alone.")
    return any(asked)


def launcher_name(snakemake: Snakemake, executor: str) -> str:
    resources = snakemake.resources_set_for("cluster_job")
    if others := [name for name in resources if name != SSH_RESOURCE]:
        raise InputError(
            f"The resource {others[0]} of cluster_job would have no effect. A job's resources come "
            "from its recipe and the site file."
        )
    if executor not in ("local", "slurm"):
        raise InputError(
            f"servemake cannot launch through the executor {executor}. "
            "Use --profile slurm, --profile ssh, or no profile."
        )
    return "ssh" if resources else executor


def check_forced_rules(snakemake: Snakemake) -> None:
    if "cluster_job" in snakemake.forced_rules:
        raise InputError(
            "To measure a recipe again, use --config rerun=NAME, or rerun='*' for all."
        )
