"""Makes result files as a benchmark client writes them, and imports them."""

import json
from pathlib import PurePath

from servemake.metrics.importers.detection import parse
from servemake.metrics.importers.grouping import with_imports
from servemake.metrics.settings import ReportSettings

RUN = {
    "model_id": "/home/alice/models/m",
    "num_prompts": 10,
    "completed": 10,
    "max_concurrency": 2,
    "duration": 5,
    "total_input_tokens": 1000,
    "total_output_tokens": 500,
    "output_throughput": 100,
}


def parsed(content, path="run.json"):
    return parse(json.dumps(content).encode(), PurePath(path))


def made_up(path="run.json", **fields):
    return parsed(RUN | fields, path)


def series_of(*files):
    return with_imports([], files, ReportSettings())
