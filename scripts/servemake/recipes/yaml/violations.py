"""Explains a JSON Schema violation in the user's terms."""

from collections.abc import Iterator
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, ValidationError

from servemake.errors import InputError, nearest, suggestion
from servemake.recipes.yaml.blocks import Key, error_at, find_place
from servemake.recipes.yaml.errors import Invalid, WrongKey

MOST_TOLD = 50
_APART_FROM_WORKERS = ("benchmark", "slurm", "health_check", "dynamo", "infra", "identity")

_KINDS = {
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
    "boolean": "true or false",
    "object": "a mapping",
    "array": "a list",
}
_LIMITS = {"minimum": "at least", "maximum": "at most", "exclusiveMinimum": "more than"}


def explain(data: Any, kind: type, source: object) -> InputError | None:
    validator = Draft202012Validator(msgspec.json.schema(kind))
    errors = [cause for error in validator.iter_errors(data) for cause in _causes(error)]
    if not errors:
        return None
    first = min(getattr(data, "places", {}).values(), key=lambda place: place.line, default=None)
    unknown = [key for error in errors for key in _wrong_keys(data, error)][:MOST_TOLD]
    # A misspelt key also makes a required one go missing; the misspelling is the cause.
    told = [error for error in errors if error.validator != "required"] or errors
    described = (_describe(error) for error in told[:MOST_TOLD])
    found = [error_at(why, find_place(data, *keys) or first, source) for keys, why in described]
    return Invalid(found, unknown)


def _wrong_keys(data: Any, error: Any) -> Iterator[WrongKey]:
    if error.validator == "additionalProperties":
        key, meant = _unknown_key(error)
        is_taken = meant in error.instance
        yield WrongKey(key, find_place(error.instance, key), None if is_taken else meant)
    elif len(keys := list(error.absolute_path)) > 1 and keys[0] in _APART_FROM_WORKERS:
        yield WrongKey(keys[1], find_place(data, *keys[:2]), None)


def _unknown_key(error: Any) -> tuple[Key, str | None]:
    """Finds the first unknown key, and the key that it misspells, shortens or spells out."""
    known, block = error.schema["properties"], error.instance
    key = next(key for key in block if key not in known)
    fitting, text = _fitting(known, block[key]), str(key)
    begun = [name for name in fitting if name.startswith(text) or text.startswith(name)]
    close = nearest(text, fitting, cutoff=0.7) or (begun if len(begun) == 1 else [])
    return key, close[0] if close else None


def _fitting(properties: dict[str, Any], value: Any) -> list[str]:
    """A list can only be meant for a key that takes one."""
    if not isinstance(value, list):
        return list(properties)
    return [key for key, schema in properties.items() if "array" in str(schema) or not schema]


def _causes(error: ValidationError) -> Iterator[ValidationError]:
    """Among a union's failures, picks those of the branch that the value was meant for."""
    meant = [branch for branch in error.context if branch.path or branch.validator != "type"]
    if not meant:
        yield error
    for branch in meant:
        yield from _causes(branch)


def _describe(error: Any) -> tuple[list[Key], str]:
    keys = list(error.absolute_path)
    name = f"`{'.'.join(map(str, keys))}`" if keys else "the top level"
    value, rule = error.instance, error.validator_value
    match error.validator:
        case "additionalProperties":
            key, meant = _unknown_key(error)
            hint = suggestion(meant or str(key), error.schema["properties"])
            return [*keys, key], f"{name} has no key `{key}`. {hint}"
        case "required":
            return keys, f"{name} needs the key `{next(k for k in rule if k not in value)}`."
        case "enum":
            known = [str(word) for word in rule]
            if "propertyNames" in error.absolute_schema_path:
                return [*keys, value], f"{name} has no key `{value}`. {suggestion(value, known)}"
            return keys, f"{name} cannot be {_show(value)}. {suggestion(str(value), known)}"
        case "type" | "anyOf":
            types = [branch.validator_value for branch in error.context] or [rule]
            kinds = " or ".join(dict.fromkeys(_KINDS[kind] for kind in types if kind in _KINDS))
            return keys, f"{name} must be {kinds}, not {_show(value)}."
        case limit if limit in _LIMITS:
            return keys, f"{name} must be {_LIMITS[limit]} {rule}, not {value}."
    return keys, f"{name}: {error.message}."


def _show(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "empty" if value is None else f"`{str(value)[:60]}`"
