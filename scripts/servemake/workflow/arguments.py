"""Reads what a call of Snakemake asks for: its settings, its launcher and its targets."""

from collections.abc import Mapping, Sequence
from typing import Any

from servemake.errors import InputError
from servemake.workflow.snakemake_internals import Snakemake

# Snakemake reads values as YAML, which makes a list of the glob [12] and a number of 1e3.
TEXT_SETTINGS = ("recipes", "only", "rerun", "site", "image")
SSH_RESOURCE = "over_ssh"  # a profile can pass nothing else that --config does not replace


def overrides(argv: Sequence[str], config: Mapping[str, Any]) -> dict[str, Any]:
    if sum(word.partition("=")[0] in ("--config", "-C") for word in argv) > 1:
        raise InputError(
            "A second --config would silently replace the first. "
            "Write all settings after one: --config A=1 B=2."
        )
    typed = dict(word.removeprefix("--config=").partition("=")[::2] for word in argv if "=" in word)
    texts = {name: typed[name] for name in TEXT_SETTINGS if name in typed and name in config}
    if texts.get("recipes", "").startswith("[") and texts["recipes"].endswith("]"):
        del texts["recipes"]
    return {**config, **texts}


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
