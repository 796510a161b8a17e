"""Masks private text just before it reaches a file that is passed on."""

import re
from functools import lru_cache

from servemake.masking.secrets import hide_secrets

_PUBLIC = r"(?!(?:docker\.io|nvcr\.io|ghcr\.io|quay\.io|public\.ecr\.aws|huggingface\.co)\b)"
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)"
_SECRET_NAME = r"(?:api[-_]?key|secret|password|(?<![a-z])(?:hf|auth|access)[-_]token)"
_MASKS = [
    (re.compile(pattern, re.IGNORECASE), mask)
    for pattern, mask in (
        (rf"(?<=://){_PUBLIC}(?:[^\s/'\"<>]|<secret>)+", "<host>"),
        (rf"(?<![\w.])(?:{_OCTET}\.){{3}}{_OCTET}(?![\w.-]*\w)", "<address>"),
        (rf"(?<![\w./-]){_PUBLIC}(?:[a-z][\w-]*\.){{2,}}[a-z]{{2,}}(?=[/#]|:\d)", "<host>"),
        (r"(?<=\bhost )[\w.-]+(?=:\d)", "<host>"),
        (r"(?<![\w.:/>…])(?!/v1/)(?:/[\w.@+=-]+){2,}(?=/[\w.@+=-])", "…"),
        (r"/(?:home|users)/[\w.@-]+|(?<![\w./])/root\b", "~"),
        # Looser than for recipes: a false match costs only a word of a log.
        (r"\b(?:hf_|sk-|ghp_|nvapi-)[a-z0-9_-]*[a-z0-9]{20,}", "<secret>"),
        (r"(?<=Bearer )\S+", "<secret>"),
        (rf"({_SECRET_NAME}['\"]?\s*[=:]\s*['\"]?)[^\s,'\"]+", r"\1<secret>"),
    )
]
_CONTROL = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")


@lru_cache(4096)  # most attempts share their labels and conditions
def mask(text: str) -> str:
    text = hide_secrets(printable(text), "<secret>")
    for pattern, replacement in _MASKS:
        text = pattern.sub(replacement, text)
    return text


def mask_value(name: str, value: object) -> str:
    """Masks the value of a setting, whose name may tell that it is a secret."""
    last_word = re.split(r"[^\w-]", name)[-1]
    return mask(f"{last_word}={value}").partition("=")[2]


def printable(text: str) -> str:
    return _CONTROL.sub("", text)


def mask_image(reference: str) -> str:
    """Masks a private registry, but not a tag such as 0.5.10.1 that looks like an address."""
    if reference.startswith(("/", "~")):
        return reference.rpartition("/")[2]
    registry = rf"^(\w+://)?{_PUBLIC}[^/#:.]*(?:\.[^/#:.]*|:\d+)+(?=[/#])"
    return re.sub(registry, "<registry>", printable(reference))


def model_name(reference: str | None) -> str | None:
    """Folders above a model are private, and differ between sites."""
    if reference is None:
        return None
    if cached := re.search(r"models--([^/]+?)--([^/]+)", reference):
        return f"{cached[1]}/{cached[2]}"
    if reference.startswith(("/", "~", ".")) or reference.count("/") > 1:
        return reference.rstrip("/").rpartition("/")[2] or None
    return reference
