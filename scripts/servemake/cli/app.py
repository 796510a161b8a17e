"""Lists the commands, and turns errors into a message and an exit status."""

import sys
from typing import Annotated

import typer

from servemake.cli.accuracy import gsm8k, needle
from servemake.cli.check import check
from servemake.cli.compare import compare
from servemake.cli.export import export
from servemake.cli.import_ import import_
from servemake.cli.init import init
from servemake.cli.jobs import cancel, logs
from servemake.cli.load import load
from servemake.cli.plan import plan
from servemake.cli.recipe import recipe
from servemake.cli.schema import schema
from servemake.cli.search import search
from servemake.cli.simulate import simulate
from servemake.cli.status import status
from servemake.errors import ServemakeError
from servemake.messages import print_message, tolerate_any_locale

app = typer.Typer(
    help="Benchmark LLM serving deployments. Run `snakemake` in a study to measure it.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"servemake {version('servemake')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


app.command()(init)
app.command(context_settings={"allow_interspersed_args": False})(recipe)
app.command()(plan)
app.command()(check)
app.command()(schema)
app.command()(load)
app.command()(search)
app.command()(needle)
app.command()(gsm8k)
app.command()(status)
app.command()(logs)
app.command()(cancel)
app.command("import")(import_)
app.command()(compare)
app.command()(export)
app.command()(simulate)


def main() -> None:
    tolerate_any_locale()
    try:
        app(prog_name="servemake")
    except (ServemakeError, OSError) as error:
        print_message(f"error: {error}")
        sys.exit(2)
