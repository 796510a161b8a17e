"""Writes prompts and traces, and sends them to a test's server."""

import json
from itertools import takewhile

from servemake.client.endpoint import Endpoint
from servemake.client.load.run import run_load
from servemake.client.run_options import RunOptions
from servemake.formats.points import Load


def write(tmp_path, *rows, as_array=False):
    path = tmp_path / "rows.json"
    path.write_text(json.dumps(rows, indent=1) if as_array else "\n".join(map(json.dumps, rows)))
    return str(path)


def send(server, tokenizer=None, **settings):
    point = Load(**{"isl": 0, "osl": 0, "concurrency": 1, "requests": 1} | settings)
    endpoint = Endpoint(url=server.url, model="fake", tokenizer=tokenizer and str(tokenizer))
    return point, run_load(endpoint, point, RunOptions(salt="one"))


def shared(one, other):
    pairs = zip(one["text"].split(), other["text"].split(), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
