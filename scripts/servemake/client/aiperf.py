"""Runs aiperf, which lives in an environment of its own, on an endpoint."""

import os
import subprocess
import time
import zlib
from pathlib import Path

from servemake.client.endpoint import Endpoint
from servemake.client.http.target import Target
from servemake.client.run_options import Observer
from servemake.errors import InputError
from servemake.formats.points import Aiperf
from servemake.formats.records import CommandRecords

# The key is added inside the process, since others can read a command line.
_RUN = """
import os, sys
from aiperf.cli import app
key = os.environ.get("SERVEMAKE_API_KEY")
sys.exit(app([*sys.argv[1:], *(["--api-key", key] if key else [])]))
"""
_PARSE = "import sys; from aiperf.cli import app; app.parse_args(sys.argv[1:], exit_on_error=True)"
_POLL_S = 0.5
# Without one of these, aiperf would end after ten requests.
_ENDINGS = (
    *("--request-count", "--num-requests", "--benchmark-duration", "--scenario"),
    *("--conversation-num", "--num-conversations", "--num-sessions", "--fixed-schedule"),
)
_REQUESTS_PER_SLOT = 10


def check_arguments(python: str, point: Aiperf) -> None:
    command = [python, "-I", "-c", _PARSE, *_arguments(point, "localhost:1", "model")]
    done = subprocess.run(command, capture_output=True, text=True, env=_environment(point))
    if done.returncode:
        said = (done.stderr or done.stdout).translate(dict.fromkeys(map(ord, "│─╭╮╰╯"), " "))
        raise InputError(f"aiperf refuses its arguments: {' '.join(said.split())[-300:]}")


def run_aiperf(
    python: str, endpoint: Endpoint, point: Aiperf, salt: str, folder: Path, observer: Observer
) -> CommandRecords:
    """The caller finds the results in `folder`."""
    target = Target(endpoint.url)
    defaults = {
        "--tokenizer": endpoint.tokenizer,
        # With one seed, a point would find the prompts of the one before it in the prefix cache.
        "--random-seed": str(zlib.crc32(salt.encode())),
        "--artifact-dir": str(folder),
    }
    if not any(word.startswith(_ENDINGS) for word in point.arguments):
        defaults["--request-count"] = str(_REQUESTS_PER_SLOT * (point.level or 1))
    arguments = _arguments(point, target.url("").removesuffix("/v1"), endpoint.model)
    for flag, value in defaults.items():
        arguments += [flag, value] if value and flag not in arguments else []
    if endpoint.trusts_remote_code and "--tokenizer-trust-remote-code" not in arguments:
        arguments.append("--tokenizer-trust-remote-code")
    env = _environment(point) | {"SERVEMAKE_API_KEY": target.key or ""}
    folder.mkdir(parents=True)
    started = time.monotonic()
    with (folder / "output.log").open("wb") as log:
        child = subprocess.Popen(
            [python, "-I", "-c", _RUN, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            env=env,
            start_new_session=True,
        )
    try:
        while child.poll() is None:
            observer.progress(0, 0)  # it raises once the job has ended
            time.sleep(_POLL_S)
    finally:
        if child.poll() is None:
            os.killpg(child.pid, 9)
    return CommandRecords(exit_status=child.wait(), duration_s=time.monotonic() - started, files=[])


def _arguments(point: Aiperf, url: str, model: str) -> list[str]:
    trace = ["--input-file", point.trace] if point.trace else []
    load = ["--concurrency", point.settings["concurrency"], *trace]
    return ["profile", "--url", url, "--model", model, *load, *point.arguments]


def _environment(point: Aiperf) -> dict[str, str]:
    own = {key[4:]: value for key, value in point.settings.items() if key.startswith("env ")}
    return dict(os.environ) | own
