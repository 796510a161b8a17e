"""Runs `servemake` in this process, which saves the start of a Python for each call."""

import gc
import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest import mock

import pytest

from servemake.cli.app import main


class Output(NamedTuple):
    stdout: str
    stderr: str

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.stdout.splitlines()]


def servemake(*arguments, status=0):
    """Returns the output of a call, in the current folder, that must end with this status."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch("sys.argv", ["servemake", *map(str, arguments)]),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as exited,
    ):
        main()
    # `check` turns the garbage collector off, since its process would end here.
    gc.unfreeze()
    gc.enable()
    output = Output(out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    assert exited.value.code == status, output.stderr
    return output
