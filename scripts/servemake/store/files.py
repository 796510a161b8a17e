"""Reads and writes single files. A crash leaves a file whole or absent."""

import gzip
import os
import secrets
import zlib
from pathlib import Path
from typing import TypeVar

import msgspec

from servemake.errors import InputError
from servemake.formats.version import FORMAT

T = TypeVar("T")
_GZIP = 16 + zlib.MAX_WBITS  # has zlib read a gzip file, in less time than the gzip module takes


class DamagedFile(InputError):
    pass


class _Versioned(msgspec.Struct):
    format: int = FORMAT


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def ignore_in_git(folder: Path) -> None:
    if not (folder / ".gitignore").exists():
        write_atomically(folder / ".gitignore", b"*\n", durable=False)


def save(path: Path, value: object, *, durable: bool = True) -> None:
    content = msgspec.json.encode(value)
    if path.suffix == ".gz":
        content = gzip.compress(content, compresslevel=3, mtime=0)
    write_atomically(path, content, durable=durable)


def load(path: Path, kind: type[T]) -> T:
    content = path.read_bytes()
    try:
        if path.suffix == ".gz":
            content = zlib.decompress(content, wbits=_GZIP)
        try:
            value = msgspec.json.decode(content, type=kind)
        except msgspec.ValidationError:
            _refuse_newer(msgspec.json.decode(content, type=_Versioned), path)
            raise
    except (zlib.error, msgspec.DecodeError) as error:
        raise DamagedFile(f"is damaged: {error}", path) from error
    _refuse_newer(value, path)
    return value


def _refuse_newer(value: object, path: Path) -> None:
    if isinstance(version := getattr(value, "format", None), int) and version > FORMAT:
        raise InputError(f"has format {version}, which needs a newer servemake.", path)
