"""Parses YAML 1.1 into blocks, and refuses a file that exceeds a limit.

It builds on libyaml's events because PyYAML's loaders keep no lines, hide repeated keys, read
8:00:00 as 28800 and crash on deep nesting.
"""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from servemake.errors import InputError
from servemake.recipes.yaml.blocks import Block, Items, Place, entries

MAX_BYTES = 8 * 2**20
MAX_DEPTH = 50
MAX_VALUES = 200_000  # with aliases expanded; long text counts once for each 100 characters

_TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels."
_TAG = "tag:yaml.org,2002:"
_TYPED = {_TAG + name for name in ("null", "bool", "int", "float")}
_STANDARD = _TYPED | {_TAG + name for name in ("str", "map", "seq", "merge")}
_SCALARS: Any = yaml.SafeLoader("")


class Unreadable(InputError):
    """The file cannot be opened, is not text, or exceeds a limit."""


class Duplicate(NamedTuple):
    key: str
    first: Place
    second: Place
    differs: bool


class Document(NamedTuple):
    path: Path
    data: Any
    duplicates: tuple[Duplicate, ...]


def read_document(path: Path) -> Document:
    return parse_document(read_content(path), path)


def read_content(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Unreadable(f"cannot be read: {error.strerror}.", path) from None


def parse_document(content: bytes, path: Path) -> Document:
    if len(content) > MAX_BYTES:
        raise Unreadable(f"is larger than the limit of {MAX_BYTES // 2**20} MiB.", path)
    builder = _Builder(content, str(path))
    try:
        return Document(path, builder.document(), tuple(builder.duplicates))
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, content, path) from None
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        raise Unreadable(f"is not UTF-8 text ({error.reason}).", path, line) from None


def _syntax_error(error: yaml.MarkedYAMLError, content: bytes, path: Path) -> InputError:
    index = error.problem_mark.line if error.problem_mark else 0
    if "nesting" in str(error.problem):  # libyaml reads ahead, and meets its own limit first
        return Unreadable(_TOO_DEEP, path, index + 1)
    cause = f"is not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        cause += f", {error.context} from line {error.context_mark.line + 1}"
    text = b"".join(content.splitlines()[index : index + 1])
    if b"\t" in text:
        cause += ". This line holds a tab; YAML is indented with spaces"
    if (at := content.find(b"\xc2\xa0")) >= 0:
        line = index + 1 if b"\xc2\xa0" in text else content.count(b"\n", 0, at) + 1
        cause += f". Line {line} holds a no-break space"
    if text.startswith(b"```"):
        cause += ". Remove the Markdown fence"
    return InputError(cause + ".", path, index + 1)


@functools.lru_cache(maxsize=8192)
def _read_scalar(text: str, tag: str | None = None) -> Any:
    tag = tag or _SCALARS.resolve(yaml.ScalarNode, text, (True, False))
    if tag not in _TYPED or ":" in text:
        return text
    try:
        return _SCALARS.yaml_constructors[tag](_SCALARS, yaml.ScalarNode(tag, text))
    except (ValueError, KeyError, IndexError):
        return text


class _Anchored(NamedTuple):
    value: Any
    text: str | None
    size: int
    height: int


class _Builder:
    def __init__(self, content: bytes, path: str) -> None:
        self.next: Any = yaml.CSafeLoader(content).get_event
        self.path = path
        self.anchors: dict[str, _Anchored] = {}
        self.duplicates: list[Duplicate] = []
        self.size = 0
        self.deepest = 0

    def document(self) -> Any:
        data = None
        while not isinstance(event := self.next(), yaml.StreamEndEvent):
            if isinstance(event, yaml.NodeEvent):
                value, _ = self.node(event, 0)
                if data is not None and value is not None:
                    raise self.error("a second YAML document starts here; keep one a file.", event)
                data = data if value is None else value
        return data

    def node(self, event: Any, depth: int) -> tuple[Any, str | None]:
        if type(event) is yaml.AliasEvent:
            return self.alias(event, depth)
        if event.tag and event.tag not in _STANDARD:
            raise self.error(f"the YAML tag {event.tag} is not supported.", event)
        size_before, deepest_before, text = self.size, self.deepest, None
        self.deepest = depth
        if type(event) is yaml.ScalarEvent:
            text = event.value
            self.grow(1 + len(text) // 100, depth, event)
            value = _read_scalar(text, event.tag) if event.implicit[0] or event.tag else text
        else:
            self.grow(1, depth, event)
            is_mapping = type(event) is yaml.MappingStartEvent
            value = self.mapping(depth + 1) if is_mapping else self.sequence(depth + 1)
        if event.anchor:
            size, height = self.size - size_before, self.deepest - depth
            self.anchors[event.anchor] = _Anchored(value, text, size, height)
        self.deepest = max(self.deepest, deepest_before)
        return value, text

    def alias(self, event: Any, depth: int) -> tuple[Any, str | None]:
        if (found := self.anchors.get(event.anchor)) is None:
            raise self.error(f"the alias *{event.anchor} has no complete anchor above it.", event)
        self.grow(found.size, depth + found.height, event)
        self.deepest = max(self.deepest, depth + found.height)
        return found.value, found.text

    def sequence(self, depth: int) -> Items:
        items = Items()
        while type(event := self.next()) is not yaml.SequenceEndEvent:
            value, text = self.node(event, depth)
            items.add(value, Place(self.path, event.start_mark.line + 1, text))
        return items

    def mapping(self, depth: int) -> Block:
        block, inherited = Block(), []
        while type(event := self.next()) is not yaml.MappingEndEvent:
            key, name = self.node(event, depth)
            if name is None:
                raise self.error("a key must be text. Quote values that start with {.", event)
            key = key if type(key) is int else name
            value, text = self.node(self.next(), depth)
            place = Place(self.path, event.start_mark.line + 1, text)
            if key == "<<":
                inherited += self.parents(value, event)
                continue
            if key in block:
                first = block.places[key]
                self.duplicates.append(Duplicate(name, first, place, block[key] != value))
            block[key], block.places[key] = value, place
        return _inherit(block, inherited) if inherited else block

    def parents(self, value: Any, event: Any) -> list[Block]:
        parents = value[::-1] if isinstance(value, list) else [value]
        if not all(isinstance(parent, Block) for parent in parents):
            raise self.error("<< merges only mappings.", event)
        return parents

    def grow(self, size: int, depth: int, event: Any) -> None:
        self.size += size
        if depth > MAX_DEPTH:
            raise Unreadable(_TOO_DEEP, self.path, event.start_mark.line + 1)
        if self.size > MAX_VALUES:
            cause = f"holds more than the limit of {MAX_VALUES:,} values, with aliases expanded."
            raise Unreadable(cause, self.path, event.start_mark.line + 1)

    def error(self, cause: str, event: Any) -> InputError:
        return InputError(cause, self.path, event.start_mark.line + 1)


def _inherit(own: Block, parents: list[Block]) -> Block:
    block = Block()
    for source in (*parents, own):
        for key, value, place in entries(source):
            block.put(key, value, place)
    return block
