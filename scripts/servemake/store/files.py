"""Reading and writing one file, so that a crash leaves it whole or absent."""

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
            content = gzip.decompress(content)
        if (version := msgspec.json.decode(content, type=_Versioned).format) > FORMAT:
            raise InputError(f"has format {version}, which needs a newer servemake.", path)
        return msgspec.json.decode(content, type=kind)
    except (EOFError, gzip.BadGzipFile, zlib.error, msgspec.DecodeError) as error:
        raise DamagedFile(f"is damaged: {error}", path) from error
