"""The real serving programs that the scripts in envs/ install."""

import os

import yaml

from tests.conftest import ROOT, missing
from tests.studies import merged

ENVS = ROOT / ".envs"
MODEL = ENVS / "models/SmolLM2-135M-Instruct"
NO_ARGS = {"args": None}
MOCKERS = {
    "model": {"path": str(MODEL), "container": "none"},
    "resources": {"gpu_type": "cpu"},
    "engine": "mocker",
    "roles": {"prefill": NO_ARGS, "decode": NO_ARGS},
}


def installed(path):
    return path if path.exists() else missing(f"{path} is not installed; see envs/")


def put_on_path(study, need, environment, *programs):
    """The study's jobs then get that environment's python3, and find the programs."""
    installed(MODEL)
    folder = study.root / "bin"
    folder.mkdir(exist_ok=True)
    for program in programs:
        (folder / program).symlink_to(need(program))
    first = [installed(ENVS / environment / "bin"), folder]
    study.env["PATH"] = os.pathsep.join([*map(str, first), study.env["PATH"]])


def short_llama_recipe():
    """The shipped recipe for a real model on a CPU, with a load of a few seconds."""
    recipe = yaml.safe_load((ROOT / "recipes/cpu/smollm2-llama-server.yaml").read_text())
    load = {"isl": 64, "osl": 8, "concurrencies": [2], "num_prompts_mult": 2, "num_warmup_mult": 0}
    return merged(recipe, {"benchmark": load, "roles": {"agg": {"args": {"threads": 1}}}})
