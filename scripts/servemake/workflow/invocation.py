"""What Snakemake was asked. It tells a Snakefile only after that has been read."""

import traceback
from argparse import Namespace
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from servemake.errors import InputError

# Snakemake reads values as YAML, which makes a list of the glob [12] and a number of 1e3.
TEXT_SETTINGS = ("recipes", "only", "rerun", "site")
GRAPHS = ("dag", "rulegraph", "filegraph", "d3dag")
LOOKS = (*GRAPHS, "dryrun", "summary", "detailed_summary", "delete_all_output", "touch")
NO_JOBS = ("lint", "unlock", "list_rules", "list_target_rules", "report", "print_compilation")


@dataclass(frozen=True)
class Call:
    launcher: str
    overrides: dict[str, Any]
    measures: bool  # else it asks only for what follows the measurements
    acts: bool  # else it must change nothing
    draws_graph: bool
    profiles: bool = False


def read_invocation(argv: Sequence[str], config: Mapping[str, Any]) -> Call:
    if sum(word.partition("=")[0] in ("--config", "-C") for word in argv) > 1:
        raise InputError(
            "A second --config would silently replace the first. "
            "Write all settings after one: --config A=1 B=2."
        )
    arguments = _parsed_arguments()
    typed = dict(setting.split("=", 1) for setting in arguments.config or ())
    texts = {name: text for name, text in typed.items() if name in TEXT_SETTINGS}
    if texts.get("recipes", "").startswith("[") and texts["recipes"].endswith("]"):
        del texts["recipes"]

    def any_of(options: Sequence[str]) -> bool:
        return any(getattr(arguments, option, None) for option in options)

    targets = set(arguments.targets or ["all"])
    if "profile" in targets and len(targets) > 1:
        raise InputError("`profile` starts its deployments in another way. Ask for it alone.")
    launcher: str = "srun" if arguments.executor == "slurm" else "local"
    if "over_ssh" in arguments.set_resources.get("cluster_job", ()):
        launcher = "ssh"
    return Call(
        launcher=launcher,
        overrides={**config, **texts},
        measures=not any_of(NO_JOBS) and bool(targets & {"all", "profile"}),
        profiles="profile" in targets,
        acts=not any_of((*LOOKS, *NO_JOBS)),
        draws_graph=any_of(GRAPHS),
    )


def _parsed_arguments() -> Namespace:
    """Parsing them again would not find the profiles once --directory has taken effect."""
    for frame, _ in traceback.walk_stack(None):
        if isinstance(arguments := frame.f_locals.get("args"), Namespace):
            return arguments
    raise InputError("This workflow runs from Snakemake's command line only.")
