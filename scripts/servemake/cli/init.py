"""Implements `servemake init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from servemake.messages import print_message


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
    from servemake.study.creation import create_study, nearby_site_file

    site = site or nearby_site_file(folder)
    written = create_study(folder, site)
    if not written:
        print_message(f"{folder.absolute()} is a study already. Nothing was changed.")
        return
    print_message(f"Wrote {len(written)} files to {folder.absolute()}")
    if folder / "config/site.yaml" in written:
        origin = f"a copy of {site}" if site else "drafted from sinfo"
        print_message(f"config/site.yaml is {origin}. Read it before a real run.")
    print_message(f"Next: cd {shlex.quote(str(folder))} && snakemake")
