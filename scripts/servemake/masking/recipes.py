"""Masks the text of a recipe or command, and keeps what another cluster needs to run it."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

from servemake.masking.logs import private_mask
from servemake.masking.published import mask, mask_image
from servemake.masking.secrets import PLACEHOLDER, hide_secrets

# These paths are part of an image or an API, or servemake mounts them.
_IN_CONTAINERS = (
    *("/usr", "/opt", "/lib", "/lib64", "/bin", "/sbin", "/etc", "/dev", "/proc", "/sys", "/var"),
    *("/tmp", "/root", "/app", "/workspace", "/sgl-workspace", "/infmax-workspace", "/configs"),
    *("/logs", "/model", "/srtctl-benchmarks", "/v1", "/health"),
)
_OWN_ADDRESS = (
    r"(?:\w+://)?(?:0\.0\.0\.0|127\.0\.0\.1|\*(?=:\d)|localhost|node\d+)(?![\w.@-]|:\S*@)"
)
_PUBLIC_SITE = r"https://(?:github\.com|pypi\.org)/"
_IMAGES = ("container", "container_image", "nginx_container", "image")
_NAMES = ("name", "type", "engine", "gpu_type", "precision", "pypi", "wheel")
_FREE = {"args", "env", "environment"}  # the user chooses the keys under these


class RecipeMask:
    def __init__(self, private_words: Mapping[str, str], mount_targets: Iterable[str]) -> None:
        self._private = private_mask(private_words)
        folders = "|".join(
            re.escape(one.rstrip("/"))
            for one in (*_IN_CONTAINERS, *mount_targets)
            if one.strip("/")
        )
        path = rf"(?:{folders})(?![\w.-])[\w./+-]*"
        self._public = re.compile(rf"(?<![\w./@-])({path}|{_OWN_ADDRESS}|{_PUBLIC_SITE})")
        self.masked: list[str] = []  # the keys whose values have changed

    def text(self, text: str) -> str:
        text = hide_secrets(self._private(PLACEHOLDER.sub("<secret>", text)), "<secret>")
        parts = self._public.split(text)
        return "".join(part if place % 2 else _masked(part) for place, part in enumerate(parts))

    def keys(self, value: Any, *where: str) -> Any:
        """Returns a copy of a recipe's keys, or of the part of them that is at `where`."""
        if isinstance(value, dict):
            return dict(self._items(value, where))
        if isinstance(value, list | tuple):
            return [self.keys(item, *where) for item in value]
        is_name = where[-1] in _NAMES or where[:2] == ("identity", "frameworks")
        if not isinstance(value, str) or (is_name and not _FREE & set(where)):
            return value
        if where == ("model", "path") and value.startswith(("/", "~", "$")):
            public = PurePosixPath(value).name
        else:
            public = mask_image(value) if where[-1] in _IMAGES else self.text(value)
        if public != value:
            self.masked.append(".".join(where))
        return public

    def _items(self, block: dict[Any, Any], where: tuple[str, ...]) -> Iterator[tuple[Any, Any]]:
        for key, value in block.items():
            name = self.text(key) if "/" in str(key) else key  # a mount has its path as its key
            public = self.keys(value, *where, str(name))
            if name != key:
                self.masked.append(".".join(where))
            # A secret is left out, so that no stand-in is sent in its place.
            if not PLACEHOLDER.fullmatch(str(value)):
                yield name, public


def _masked(text: str) -> str:
    """Hides a short path whole: `mask` keeps its end, and /scratch/NAME ends in an account."""
    return mask(re.sub(r"(?<![\w.:/>~}-])(/[\w.@+=-]+){2}/?(?![\w./@+=-])", "<path>", text))
