"""servemake status"""

from typing import Annotated

import typer

from servemake.cli.output import JsonOption, print_json, print_message, print_table


def status(
    recipes: Annotated[
        list[str] | None, typer.Argument(help="Default: those of the config, and all measured.")
    ] = None,
    only: Annotated[str | None, typer.Option(help="Globs of names or topologies.")] = None,
    site: Annotated[str | None, typer.Option(help="The site file.")] = None,
    rehearse: Annotated[bool, typer.Option("--rehearse", help="Show the rehearsals.")] = False,
    json: JsonOption = False,
) -> None:
    """Say what is fresh, stale (and why), queued, running or failed.

    Example: servemake status recipes/quickstart --only '1p1d*'
    """
    from servemake.study.current import open_study
    from servemake.study.status import survey

    given = {"recipes": recipes, "only": only, "site": site, "rehearse": rehearse}
    study = open_study({name: value for name, value in given.items() if value})
    rows, errors = survey(study, with_measured=not recipes and not only)
    if json:
        for row in rows:
            print_json(row)
    else:
        print_table(
            ["recipe", "topology", "state", "points", "cost", "why"],
            (
                [
                    r.recipe,
                    r.topology,
                    r.state,
                    f"{r.measured}/{r.points}",
                    r.cost,
                    "; ".join(r.reasons),
                ]
                for r in rows
            ),
        )
    for error in errors:
        print_message(f"error: {error}")
    raise typer.Exit(2 if errors else 0)
