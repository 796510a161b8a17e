"""servemake init"""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from servemake.cli.output import print_message


def init(
    folder: Annotated[Path, typer.Argument(help="Made if it is missing. No file is replaced.")],
    site: Annotated[
        Path | None,
        typer.Option(help="A srtslurm.yaml to start from. Default: one nearby, else sinfo."),
    ] = None,
) -> None:
    """Create a study: Snakefile, config, profiles and the quickstart.

    Example: servemake init my-study --site ~/srt-slurm/srtslurm.yaml
    """
    from servemake.study.creation import create_study

    written = create_study(folder, site)
    print_message(f"Wrote {len(written)} files to {folder}.")
    if folder / "config/site.yaml" in written:
        print_message("config/site.yaml describes your cluster. Read it before a real run.")
    print_message(f"Next: cd {shlex.quote(str(folder))} && snakemake")
