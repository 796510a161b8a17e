"""The JSON Schemas that files are validated with, for editors."""

import json

import msgspec

from servemake.recipes.legacy import LegacySpec
from servemake.recipes.recipe import Spec
from servemake.recipes.site import Site

_KINDS = {"recipe": Spec, "old-recipe": LegacySpec, "site": Site}


def json_schema(kind: str) -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | msgspec.json.schema(_KINDS[kind]), indent=2)
