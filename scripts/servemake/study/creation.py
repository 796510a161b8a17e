"""Creates a study that uses the installed rules."""

import os
import re
import shutil
from pathlib import Path

import yaml

from servemake.bundle import WORKFLOW
from servemake.cluster.programs import run_program
from servemake.errors import LaunchError
from servemake.recipes.paths import with_home
from servemake.recipes.site_file import load_site

COPIED = (
    "config/config.yaml",
    "profiles/*/*",
    "slurm/*",
    "ssh/*",
    "recipes/quickstart/*",
    "examples/*",
)

SNAKEFILE = """\
from servemake.study.creation import WORKFLOW


# The rules come from the installed package, so an upgrade of servemake reaches this study.
include: WORKFLOW / "Snakefile"


workflow.default_target = "all"
"""
GITIGNORE = """\
.snakemake/
.venv/
/.cache/
/.envs/
/config/site.yaml
/srtslurm.yaml

# Logs and scripts name hosts and paths. The report, plots, tables and measurements do not.
/results/jobs/
/results/.work/
/results/rehearsal/
/results/profiles/
"""
SITE_HINTS = """
# default_account: my-account
# default_time_limit: "04:00:00"
# containers: {vllm: /shared/images/vllm.sqsh}
# model_paths: {my-model: /shared/models/my-model}
# srtctl_root: /shared/srt-slurm   # its configs/ holds setup scripts, etcd and nats-server
# hosts: [gpu1, gpu2]              # for --profile ssh
"""


def create_study(folder: Path, site_file: Path | None) -> list[Path]:
    """Returns the files that it wrote. It touches none that exists."""
    files = {"Snakefile": SNAKEFILE.encode(), ".gitignore": GITIGNORE.encode()}
    for path in (path for pattern in COPIED for path in sorted(WORKFLOW.glob(pattern))):
        files[str(path.relative_to(WORKFLOW))] = path.read_bytes()
    if site_file:
        load_site(site_file)
        files["config/site.yaml"] = site_file.read_bytes()
    elif facts := _slurm_facts():
        heading = "# Drafted from sinfo. `servemake schema site --markdown` describes every key.\n"
        draft = heading + yaml.safe_dump(facts, sort_keys=False) + SITE_HINTS
        files["config/site.yaml"] = draft.encode()
    new = {folder / name: data for name, data in files.items() if not (folder / name).exists()}
    for path, data in new.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return list(new)


def nearby_site_file(folder: Path) -> Path | None:
    """Finds a site file where srt-slurm would look for it."""
    named = [with_home(os.environ.get("SRTSLURM_CONFIG", ""))]
    around = [place / "srtslurm.yaml" for place in (folder, Path(), Path(".."), Path("../.."))]
    return next(filter(Path.is_file, named + around), None)


def _slurm_facts() -> dict[str, object]:
    try:
        listing = run_program(["sinfo", "-h", "-o", "%P %G"], timeout_s=5)
        configuration = run_program(["scontrol", "show", "config"], timeout_s=5)
        has_pyxis = "--container-image" in run_program(["srun", "--help"], timeout_s=5)
    except LaunchError:
        return {}
    rows = [line.split() for line in listing.splitlines()] or [["", ""]]
    partition, gres = min(rows, key=lambda row: ("gpu" not in row[1], "*" not in row[0]))
    name = re.search(r"ClusterName\s*= (\S+)", configuration)
    gpus = re.search(r"gpu:(?:([^:,]+):)?(\d+)", re.sub(r"\(.*?\)", "", gres))
    runtimes = filter(shutil.which, ("apptainer", "podman", "docker"))
    facts = {
        "cluster": name and name[1],
        "default_partition": partition.rstrip("*") or None,
        "gpu_type": gpus and gpus[1],
        "gpus_per_node": gpus and int(gpus[2]),
        "use_gpus_per_node_directive": None if gpus else False,
        "runtime": "pyxis" if has_pyxis else next(runtimes, "none"),
    }
    return {key: value for key, value in facts.items() if value is not None}
