"""`servemake simulate` starts a simulated server."""

from typing import Annotated

import typer


def simulate(
    argv: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[-- COMMAND...]",
            help="The command line of an engine, router or service. Default: a plain server.",
        ),
    ] = None,
    port: Annotated[
        int | None, typer.Option(min=1, max=65535, help="The port to listen on. Default: 8000.")
    ] = None,
) -> None:
    """Start a simulated worker or router.

    Example: servemake simulate --port 8000
    """
    from servemake.simulator.programs import stand_in_for

    stand_in_for([*(argv or []), *(["--port", str(port)] if port else [])])
