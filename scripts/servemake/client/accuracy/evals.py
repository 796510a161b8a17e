"""Runs lm-eval tasks against an endpoint."""

import hashlib
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import msgspec
import yaml
from msgspec import Struct
from msgspec.structs import replace

from servemake.client.endpoint import Endpoint
from servemake.client.http.target import Target, api_key, trusted_authorities
from servemake.errors import InputError
from servemake.formats.points import Eval
from servemake.formats.records import EvalRecords
from servemake.planning.benchmark.accuracy import GSM8K
from servemake.recipes.paths import with_home

GSM8K_TASK = Path(__file__).with_name("gsm8k.yaml")
SPLITS = ("test", "train")
_WITHOUT_HUB = " Without the hub, name its folder: gsm8k_data in the config, or --data."
RETRIES, TIMEOUT_S, SEED = 5, 1800, 1234


class _Answer(Struct):
    sizes: list[int] | None = None
    answered: int | None = None
    records: EvalRecords | None = None
    error: str | None = None


def with_data(point: Eval, gsm8k_data: str | None) -> Eval:
    """Adds the digest of the point's local files, since they are part of what it measures."""
    if point.task == GSM8K and gsm8k_data:
        point = replace(point, dataset=gsm8k_data)
    files = _files(point)
    if not files or not all(file.is_file() for file in files):
        return point
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return replace(point, data_digest=digest[:16])


def check_files(point: Eval) -> None:
    for file in _files(point):
        if not file.is_file():
            raise InputError(f"does not exist, and {Path(point.task).name} needs it.", file)


def gsm8k_task(folder: str | None) -> dict[str, Any]:
    task: dict[str, Any] = yaml.safe_load(GSM8K_TASK.read_text())
    if folder:
        files = {split: str(with_home(folder).absolute() / f"{split}.jsonl") for split in SPLITS}
        task |= {"dataset_path": "json", "dataset_name": None}
        task["dataset_kwargs"] = {"data_files": files}
    return task


def _files(point: Eval) -> list[Path]:
    if point.task.endswith((".yaml", ".yml")):
        return [with_home(point.task)]
    folder = point.dataset
    return [with_home(folder) / f"{split}.jsonl" for split in SPLITS] if folder else []


class Evaluator:
    """Holds one task in a process that lives until `close`, or until this process ends."""

    def __init__(self, python: str, point: Eval, log: IO[bytes] | int, *, offline: bool) -> None:
        check_files(point)
        self._task = point.task
        self._folder = tempfile.TemporaryDirectory(prefix="servemake-task-")
        self._sizes: list[int] | None = None
        env = {**os.environ, "OPENAI_API_KEY": api_key() or "", "TQDM_DISABLE": "1"}
        env |= {"HF_HUB_OFFLINE": "1"} if offline or point.dataset else {}
        driver = Path(__file__).with_name("lm_eval_driver.py")
        self._child = subprocess.Popen(
            [python, "-I", driver, *self._driver_arguments(point)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=env,
        )

    def wait_until_loaded(self) -> list[int]:
        """Returns the number of questions of each part of the task."""
        if self._sizes is None:
            answer = self._next()
            if answer.sizes is None:
                advice = _WITHOUT_HUB if self._task == GSM8K else ""
                raise InputError(f"lm-eval cannot load {self._task}: {answer.error}{advice}")
            self._sizes = answer.sizes
        return self._sizes

    def run(
        self, endpoint: Endpoint, point: Eval, progress: Callable[[int, int], None]
    ) -> EvalRecords:
        total = sum(min(size, point.limit or size) for size in self.wait_until_loaded())
        started = time.monotonic()
        assert self._child.stdin
        with suppress(BrokenPipeError):
            self._child.stdin.write(msgspec.json.encode(_request(endpoint, point)) + b"\n")
            self._child.stdin.flush()
        while (answer := self._next()).answered is not None:
            progress(answer.answered, total)
        records = answer.records or EvalRecords(error=f"lm-eval failed: {answer.error}")
        records.duration_s = round(time.monotonic() - started, 3)
        return records

    def close(self) -> None:
        self._child.kill()
        self._child.communicate()
        self._folder.cleanup()

    def _next(self) -> _Answer:
        assert self._child.stdout
        for line in self._child.stdout:
            if line.startswith(b"{"):
                return msgspec.json.decode(line, type=_Answer)
        return _Answer(error=f"it ended with status {self._child.wait()}")

    def _driver_arguments(self, point: Eval) -> list[str]:
        """Returns the task's name, and the folder that defines it unless lm-eval does."""
        if point.task == GSM8K:
            task = gsm8k_task(point.dataset)
        elif files := _files(point):
            task = {"include": str(files[0].absolute()), "task": files[0].stem}
        else:
            return [point.task]
        Path(self._folder.name, "task.yaml").write_text(yaml.safe_dump(task))
        return [task["task"], self._folder.name]


def _request(endpoint: Endpoint, point: Eval) -> dict[str, object]:
    sampling = {"temperature": point.temperature, "top_p": point.top_p}
    sampling |= {} if point.top_k is None else {"top_k": point.top_k}
    return {
        "authorities": trusted_authorities(),
        "model": {
            "model": endpoint.model,
            "base_url": Target(endpoint.url).url("/chat/completions"),
            "num_concurrent": point.threads,
            "max_retries": RETRIES,
            "timeout": TIMEOUT_S,
            "seed": SEED + point.repeat,
        },
        "evaluation": {
            "limit": point.limit,
            "num_fewshot": point.shots,
            "gen_kwargs": {"max_tokens": point.max_tokens, **sampling},
        },
    }
