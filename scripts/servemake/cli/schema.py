"""Implements `servemake schema`."""

from typing import Annotated, Literal

import typer


def schema(
    kind: Annotated[Literal["recipe", "old-recipe", "site", "config"], typer.Argument()] = "recipe",
    markdown: Annotated[bool, typer.Option("--markdown", help="A table for people.")] = False,
) -> None:
    """Print the JSON Schema of a kind of file, for editors.

    Example: servemake schema recipe > recipe.schema.json
    """
    from servemake.cli.schema_pages import json_schema, reference_page

    print(reference_page(kind) if markdown else json_schema(kind), end="")
