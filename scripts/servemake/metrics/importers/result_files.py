"""Finds and reads other tools' result files."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from servemake.errors import InputError
from servemake.formats.imports import ImportedFile
from servemake.metrics.importers.detection import SUPPORTED, parse
from servemake.metrics.importers.fields import UnknownFormat

MOST_BYTES = 500_000_000


def read_results(paths: Iterable[Path]) -> Iterator[tuple[Path, ImportedFile | InputError]]:
    """Goes on past a bad file. In a folder, JSON files of other kinds are passed over."""
    for path in paths:
        if not path.is_dir():
            yield path, read_result(path)
            continue
        inside = sorted(one for one in path.rglob("*") if one.suffix.lower() in (".json", ".jsonl"))
        results = [(one, read_result(one)) for one in inside]
        known = [pair for pair in results if not isinstance(pair[1], UnknownFormat)]
        yield from known or [(path, InputError(f"holds no result of {SUPPORTED}.", path))]


def read_result(path: Path) -> ImportedFile | InputError:
    try:
        with path.open("rb") as file:
            if path.stat().st_size > MOST_BYTES:
                return InputError(f"is larger than {MOST_BYTES // 10**6} MB.", path)
            return parse(file.read(MOST_BYTES), path.absolute())
    except OSError as error:
        return InputError(f"cannot be read: {error.strerror}.", path)
    except InputError as error:
        return type(error)(error.cause, path, error.line)
