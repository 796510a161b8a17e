"""Defines the `checks:` section of config/config.yaml."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from servemake.recipes.schema.site import doc

Version = Annotated[str, Meta(pattern=r"^\d{1,9}(\.\d{1,9})*$")]


class _Part(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Silence(_Part, frozen=True, kw_only=True):
    rule: Annotated[str, doc("The rule's name.")]
    reason: Annotated[str, doc("Why its findings do not matter here.", pattern=r"\S")]
    paths: Annotated[tuple[str, ...], doc("Globs of the files that are meant.")] = ("*",)


class Incompatibility(_Part, frozen=True, kw_only=True):
    setting: Annotated[str, doc("A flag, a variable, or a key inside a flag's JSON.")]
    reason: Annotated[str, doc("What goes wrong, and what to do.")]
    value: Annotated[str | None, doc("Only with this value.")] = None
    engine: Annotated[str | None, doc("Only for this engine.")] = None
    image: Annotated[str, doc("Only for images that match this glob.")] = "*"
    before: Annotated[Version | None, doc("Only if the image's tag names a lower version.")] = None
    since: Annotated[Version | None, doc("Only if the tag names this version or a higher one.")] = (
        None
    )
    severity: Annotated[Literal["error", "warning"], doc("An error blocks the run.")] = "warning"


class CheckSettings(_Part, frozen=True, kw_only=True):
    silence: Annotated[tuple[Silence, ...], doc("Rules that are not reported.")] = ()
    incompatibilities: Annotated[
        tuple[Incompatibility, ...], doc("Known incompatibilities, beside the built-in ones.")
    ] = ()
    upstream_images: Annotated[
        tuple[str, ...], doc("Globs of images that count as upstream, beside each engine's own.")
    ] = ()
    known_flags: Annotated[
        tuple[str, ...], doc("Flags and variables that only look like a misspelling.")
    ] = ()
