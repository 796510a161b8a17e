"""Asks a server that is already up what it is."""

import os
import re
from contextlib import suppress
from pathlib import PurePosixPath
from string import Template

from servemake.client.http.target import ServedModel, Target
from servemake.errors import EndpointError, InputError
from servemake.formats.differences import Difference, changes
from servemake.formats.keys import content_key
from servemake.formats.results import Conditions, Provenance
from servemake.recipes.schema.endpoint import EndpointSpec


def url_of(remote: EndpointSpec) -> str:
    for name in filter(None, (*Template(remote.url).get_identifiers(), remote.api_key_env)):
        if not os.environ.get(name, "").strip():
            raise InputError(f"Its endpoint needs the variable {name}, which is not set.")
    return Template(remote.url).safe_substitute(os.environ).strip()


def private_words(url: str) -> dict[str, str]:
    """Maps the parts of a URL to the words that stand for them in stored text."""
    target, query = Target(url), re.findall(r"[?&][\w-]+=([^&]{6,})", url)
    return dict.fromkeys(query, "<secret>") | dict.fromkeys(
        (url, target.name, target.host), "<endpoint>"
    )


def served_model(remote: EndpointSpec, listed: list[ServedModel]) -> ServedModel:
    """Some servers list nothing, and some answer to any name, so a stated name is trusted."""
    if remote.model:
        return next((one for one in listed if one.id == remote.model), ServedModel(remote.model))
    if len(listed) != 1:
        names = ", ".join(one.id for one in listed[:8]) or "no model"
        raise EndpointError(f"The endpoint lists {names}. Name one as `endpoint.model`.")
    return listed[0]


def address_of(remote: EndpointSpec) -> Conditions:
    """This condition is known even if the server does not answer."""
    address = Target(url_of(remote)).url("").partition("?")[0]
    return {"endpoint address": f"#{content_key(address)[:6]}"}


def observe_endpoint(remote: EndpointSpec, listed: list[ServedModel] | None = None) -> Provenance:
    """Raises an EndpointError if it does not answer. Give its models if it has just listed them."""
    from servemake.client.telemetry.engine_metrics import read_version

    target = Target(url_of(remote), remote.api_key_env)
    listed = target.models() if listed is None else listed
    model = served_model(remote, listed)
    version = read_version(
        re.sub(r"(/v1)?/models(\?.*)?$", "", target.url("/models")), target.headers
    )
    weights = model.root or model.id
    inputs = {
        **address_of(remote),
        "served weights": f"{PurePosixPath(weights).name} #{content_key(weights)[:6]}",
        "context length": str(model.max_model_len or ""),
    }
    return Provenance(
        engine_versions={remote.engine.lower() or "server": version} if version else {},
        simulated=any(one.is_simulated for one in listed),
        inputs={name: value for name, value in inputs.items() if value},
    )


def changes_since(remote: EndpointSpec, seen: Provenance) -> list[Difference]:
    """An endpoint that does not answer has not changed. A point's own failures tell of that."""
    with suppress(EndpointError):
        return changes(seen.conditions, observe_endpoint(remote).conditions)
    return []
