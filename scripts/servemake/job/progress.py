"""Writes a job's progress file, which the workflow repeats on the terminal."""

from contextlib import suppress
from pathlib import Path

from servemake.formats.results import Diagnosis
from servemake.masking.logs import secret_mask
from servemake.store.layout import JobFolder


def say(folder: JobFolder, text: str) -> None:
    with suppress(OSError), folder.progress.open("a", encoding="utf-8") as file:
        file.write(secret_mask()(text) + "\n")


def say_evidence(folder: JobFolder, diagnosis: Diagnosis, logs: Path) -> None:
    for line in diagnosis.log_lines[-10:]:
        say(folder, f"  | {line}")
    say(folder, f"{diagnosis.advice or ''} Logs: {logs}".strip())
