"""Parses the bytes of any supported file into points and scores."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import PurePath

from servemake.errors import InputError
from servemake.formats.imports import ImportedFile, ImportedPoint, Score
from servemake.metrics.importers import (
    agentx,
    aiperf,
    bench_serving,
    guidellm,
    inferencex,
    lm_eval,
    own,
)
from servemake.metrics.importers.fields import Document, UnknownFormat

LOAD_FORMATS = (own, bench_serving, inferencex, agentx, aiperf, guidellm)
SUPPORTED = (
    "InferenceX, sa-bench, vllm bench serve, SGLang bench_serving, aiperf, guidellm, lm-eval"
    " or servemake"
)


def parse(content: bytes, path: PurePath) -> ImportedFile:
    """The path matters because some tools state GPUs and lengths only in it."""
    tool = ""
    points: list[ImportedPoint] = []
    scores: list[Score] = []
    documents = []
    for line, document in _documents(content, path):
        documents.append(document)
        try:
            if lm_eval.recognises(document):
                tool = "lm-eval"
                scores += lm_eval.scores(document)
                continue
            tools = ((one, one.tool_of(document, path)) for one in LOAD_FORMATS)
            reader, tool = next((pair for pair in tools if pair[1]), (None, ""))
            if reader is None:
                # A folder's other files are passed over, but never one that began with results.
                refusal = InputError if points or scores else UnknownFormat
                raise refusal(f"is not a result of {SUPPORTED}.", path, line)
            points += reader.points(document, path)
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            raise InputError(
                f"cannot be read as a result of {tool}: {error}.", path, line
            ) from error
    if not points and not scores:
        raise UnknownFormat("holds no results.", path)
    canonical = json.dumps(documents, sort_keys=True)
    return ImportedFile(
        tool=tool,
        digest=_digest(canonical),
        folder=_digest(str(path.parent)),
        points=points,
        scores=scores,
    )


def _documents(content: bytes, path: PurePath) -> Iterator[tuple[int, Document]]:
    """Reads one object, a list or JSON Lines. Python's parser accepts their bare Infinity."""
    decoder = json.JSONDecoder()
    try:
        source = content.decode(json.detect_encoding(content)).rstrip()
        position, line = 0, 1
        while position < len(source):
            start = position
            while source[start].isspace():
                start += 1
            line += source.count("\n", position, start)
            value, position = decoder.raw_decode(source, start)
            for document in value if isinstance(value, list) else [value]:
                yield line, document if isinstance(document, dict) else {}
            line += source.count("\n", start, position)
    except UnicodeDecodeError as error:
        raise InputError("is not UTF-8 text. Import the tool's JSON file.", path) from error
    except json.JSONDecodeError as error:
        cause = f"is not JSON ({error.msg}). Import the tool's JSON file, complete."
        raise InputError(cause, path, error.lineno) from error
    except ValueError as error:
        raise InputError("holds a number with thousands of digits.", path) from error
    except RecursionError as error:
        raise InputError("is nested too deeply to be a result.", path) from error


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
