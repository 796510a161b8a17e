"""Implements `servemake check`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from servemake.cli.output import JsonOption, print_json
from servemake.cli.site import site_with_folders, study_check_settings, study_site_file
from servemake.garbage import collect_garbage_seldom
from servemake.messages import print_message

if TYPE_CHECKING:
    from servemake.checks.finding import Finding
    from servemake.checks.survey import Survey


def check(
    paths: Annotated[list[str], typer.Argument(help="Files, folders, globs or FILE:VARIANT.")],
    base: Annotated[
        str | None, typer.Option(help="A folder or git ref. Reviews the change against it.")
    ] = None,
    as_json: JsonOption = False,
    github: Annotated[bool, typer.Option("--github", help="Write GitHub annotations.")] = False,
    review: Annotated[
        Path | None, typer.Option(help="With --base: write the Markdown review to this file.")
    ] = None,
    fail_on: Annotated[
        Literal["warning", "error"], typer.Option(help="The least severity that exits with 1.")
    ] = "warning",
    site: Annotated[Path | None, typer.Option(help="A site file. Default: the study's.")] = None,
    recipe_folder: Annotated[
        list[str] | None, typer.Option(help="Master configs: a folder with their recipes.")
    ] = None,
) -> None:
    """Find mistakes in recipes, master configs and changelogs.

    Example: servemake check recipes/quickstart
    """
    from servemake.checks.survey import Survey

    if as_json and github:
        raise typer.BadParameter("--json and --github both write to stdout; choose one.")
    if review and base is None:
        raise typer.BadParameter("--review needs --base.")
    settings, site = study_check_settings(), site or study_site_file()
    known_site = site_with_folders(site, recipe_folder or [])
    collect_garbage_seldom()
    markdown = None
    if base is None:
        survey = Survey(known_site, settings).run(paths)
    else:
        from servemake.review.base import open_base
        from servemake.review.markdown import write_review

        with open_base(base, paths) as earlier:
            survey = Survey(known_site, settings, earlier.find).run(paths)
            if review or not (as_json or github):
                markdown = write_review(survey, paths, earlier, site)
    findings = survey.checker.findings()
    if review and markdown:
        review.write_text(markdown, encoding="utf-8")
    if markdown and not review:
        typer.echo(markdown.encode(), nl=False)
    else:
        _show(findings, as_json, github)
    _sum_up(survey, findings)
    if survey.unreadable:
        raise typer.Exit(2)
    if any(fail_on in ("warning", finding.severity) for finding in findings):
        raise typer.Exit(1)


def _show(findings: list["Finding"], as_json: bool, github: bool) -> None:
    for finding in findings:
        if as_json:
            print_json(finding)
        else:
            line = finding.annotation() if github else str(finding)
            typer.echo(line.encode(errors="replace"))


def _sum_up(survey: "Survey", findings: list["Finding"]) -> None:
    for error in survey.unreadable:
        print_message(f"error: {error}")
    counts = Counter(finding.severity for finding in findings)
    blocking, silenced = sum(finding.blocks for finding in findings), len(survey.checker.silenced)
    print_message(
        f"{len(survey.subjects)} recipe(s) checked: {counts['error']} error(s), of which "
        f"{blocking} would stop a run; {counts['warning']} warning(s)"
        + (f"; {silenced} silenced." if silenced else ".")
    )
