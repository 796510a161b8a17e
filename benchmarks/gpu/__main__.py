"""Runs the workflow on this machine's GPU, with an unpatched `transformers serve` as the engine.

    python -m benchmarks.gpu.kit KIT        # once, on a machine with a network
    python -m benchmarks.gpu --kit KIT      # on the GPU machine, in the Python that has torch

Each run is one call of snakemake in the study named by --study, so a second run measures only
what is stale. It prints every point, and exits with snakemake's status.
"""

import argparse
import csv
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import yaml

from benchmarks.gpu import kit

HERE = Path(__file__).parent
COLUMNS = (
    *("recipe", "concurrency", "repeat", "valid", "output_tok_s", "ttft_p50_ms", "ttft_p95_ms"),
    *("tpot_p50_ms", "tpot_p95_ms", "gpu_power_w", "joules_per_output_token", "reason"),
    "unchecked",
)
CONFIG = {
    "recipes": ["recipes/gpu"],
    "accuracy": {"coherence": False},  # the weights are random
    "slos": [{"name": "chat", "ttft_p95_ms": 2000, "tpot_p95_ms": 20}],
}
# It takes the GPU only when it is told to, and keeps it busy for some seconds.
RIVAL = """
import sys, time, torch
sys.stdin.readline()
matrix = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda")
print(flush=True)
end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    (matrix @ matrix).sum().item()
"""


def common_arguments(description):
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=description, formatter_class=raw)
    add = parser.add_argument
    add("--kit", type=Path, required=True, help="the folder that benchmarks.gpu.kit packed")
    add("--work", type=Path, default=Path(tempfile.gettempdir(), "servemake-gpu"))
    add("--study", default="study", help="its folder's name within --work")
    add("--recipe", type=Path, action="append", help="in place of benchmarks/gpu/recipe.yaml")
    add("--set", nargs="+", default=[], metavar="KEY=VALUE", help="such as benchmark.osl=32")
    add("--archive", type=Path, help="a .tar.gz that gets the study's results")
    return parser


def set_up(asked):
    """Returns the study's folder and the environment of its commands."""
    work, study = asked.work.absolute(), asked.work.absolute() / asked.study
    for part in ("workflow", "engine"):
        kit.install(asked.kit, part, work / part)
    if not (work / "model/tokenizer.json").exists():
        command = [sys.executable, HERE / "model.py", asked.kit / "tokenizer", work / "model"]
        subprocess.run(command, check=True)
    path = [work / "workflow/bin", Path(sys.executable).parent, os.environ["PATH"]]
    env = os.environ | {
        "PYTHONPATH": str(work / "workflow"),
        "PATH": os.pathsep.join(map(str, path)),
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_UPDATE_CHECK": "1",
    }
    if not study.exists():
        subprocess.run(["servemake", "init", study], env=env, check=True, stdout=subprocess.DEVNULL)
    site = {"model_paths": {"llama-1b": str(work / "model")}}
    files = {"config/config.yaml": CONFIG, "config/site.yaml": site}
    own = [f"roles.agg.env.PYTHONPATH={work / 'engine'}", f"resources.gpu_type={gpu_type()}"]
    for file in asked.recipe or [HERE / "recipe.yaml"]:
        files[f"recipes/gpu/{file.name}"] = edited(file, [*own, *asked.set])
    for name, content in files.items():
        (study / name).parent.mkdir(exist_ok=True)
        (study / name).write_text(yaml.safe_dump(content))
    return study, env


def gpu_type():
    query = "nvidia-smi --query-gpu=name --format=csv,noheader"
    found = re.search(r"\b[A-Z]{1,2}\d{2,3}\b", subprocess.getoutput(query))
    return found[0].lower() if found else "cpu"


def edited(file, settings):
    recipe = yaml.safe_load(file.read_text())
    for setting in settings:
        path, value = setting.split("=", 1)
        *blocks, key = path.split(".")
        block = recipe.get("base", recipe)
        for name in blocks:
            block = block.setdefault(name, {})
        block[key] = yaml.safe_load(value)
    return recipe


def start_rival(study, when, seconds):
    command = [sys.executable, "-c", RIVAL, seconds]
    rival = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    earlier = set(study.glob("results/jobs/*/progress.log"))

    def release_when_ready():
        while not any(
            "ready" in log.read_text()
            for log in set(study.glob("results/jobs/*/progress.log")) - earlier
        ):
            time.sleep(0.2)
        time.sleep(2)
        rival.stdin.write(b"\n")

    if when == "before":
        rival.stdin.write(b"\n")
        rival.stdout.readline()
    else:
        threading.Thread(target=release_when_ready, daemon=True).start()
    return rival


def print_points(study):
    print(*COLUMNS, sep="\t")
    if (points := study / "results/points.csv").exists():
        with points.open(newline="") as file:
            for row in csv.DictReader(file):
                cells = (row.get(column, "") for column in COLUMNS)
                print(*(re.sub(r"^(\d+\.\d\d)\d+$", r"\1", cell) for cell in cells), sep="\t")


def main():
    parser = common_arguments(__doc__)
    add = parser.add_argument
    add("--config", nargs="+", default=[], metavar="KEY=VALUE", help="passed to snakemake")
    add("--rival", choices=["before", "during"], help="let another process compute on the GPU")
    add("--rival-seconds", default="8")
    asked = parser.parse_args()
    study, env = set_up(asked)
    rival = asked.rival and start_rival(study, asked.rival, asked.rival_seconds)
    started = time.monotonic()
    try:
        command = ["snakemake", *(["--config", *asked.config] if asked.config else [])]
        with archived(study, asked.archive):
            status = subprocess.run(command, cwd=study, env=env).returncode
        print(f"snakemake ended with status {status} after {time.monotonic() - started:.0f} s")
        print_points(study)
    finally:
        if rival:
            rival.kill()
            rival.wait()
    return status


@contextmanager
def archived(study, file):
    try:
        yield
    finally:
        if file:
            with tarfile.open(file, "w:gz") as archive:
                archive.add(study / "results", "results", filter=without_ballast)


def without_ballast(member):
    return None if member.name.endswith(".ballast") else member


if __name__ == "__main__":
    sys.exit(main())
