"""parse_flags.py (-m MODULE | PROGRAM) ARGUMENT...

Runs a Python program, in the image's own Python, until argparse has accepted every argument.
"""

from __future__ import annotations

import argparse
import os
import re
import runpy
import shutil
import signal
import sys
from pathlib import Path
from typing import Any

LONGEST_S = 300
_parse = argparse.ArgumentParser.parse_known_args
_parsers: list[object] = []


def _parse_and_leave(parser: Any, args: Any = None, namespace: Any = None) -> Any:
    _parsers.append(parser)
    try:
        parsed, unknown = _parse(parser, args, namespace)
    finally:
        _parsers.pop()
    # A subcommand's parser sees only a part, and a parser that was given nothing proves nothing.
    if not unknown and not _parsers and (args is None or args):
        print("servemake: the flags are accepted", flush=True)
        os._exit(0)
    return parsed, unknown


if __name__ == "__main__":
    signal.alarm(LONGEST_S)
    argparse.ArgumentParser.parse_known_args = _parse_and_leave  # type: ignore[method-assign,assignment]
    if sys.argv[1] == "-m":
        sys.path[0], sys.argv = "", sys.argv[2:]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        program = shutil.which(sys.argv[1]) or sys.argv[1]
        own = re.match(rb"#!(/\S*/python[\d.]*)\n", Path(program).read_bytes())
        if own and (python := own[1].decode()) != sys.executable:
            os.execv(python, [python, *sys.argv])
        sys.argv = [program, *sys.argv[2:]]
        runpy.run_path(program, run_name="__main__")
