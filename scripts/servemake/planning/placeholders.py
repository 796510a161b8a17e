"""Fills in {name} in a recipe's text. Other braces, such as JSON's, stay as they are."""

import re
from collections.abc import Mapping

from servemake.planning import symbols

_PLACEHOLDER = re.compile(r"(?<!\$)\{(\w+)\}|\{secret:(\w+)\}")

EVERYWHERE = {"interface": symbols.INTERFACE, "rdma_devices": symbols.RDMA_DEVICES}


def fill(text: str, values: Mapping[str, object] = EVERYWHERE) -> str:
    def replace(match: re.Match[str]) -> str:
        return symbols.secret(match[2]) if match[2] else str(values.get(match[1], match[0]))

    return _PLACEHOLDER.sub(replace, text) if "{" in text else text


def fill_values(texts: Mapping[str, str], values: Mapping[str, object]) -> dict[str, str]:
    return {key: fill(text, values) if "{" in text else text for key, text in texts.items()}
