"""Packs what a GPU machine without a network lacks: python -m benchmarks.gpu.kit FOLDER

That machine needs torch, transformers 5.17 and the scientific packages below. The kit holds this
checkout's servemake, so pack it again after a change.
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
# These come with torch and transformers, or are too large to carry.
PRESENT = (
    *("numpy", "pandas", "matplotlib", "pillow", "fonttools", "contourpy", "kiwisolver"),
    *("python-dateutil", "tzdata", "uvloop", "huggingface-hub", "hf-xet", "pygments"),
)
SERVING = ("fastapi==0.170.9", "uvicorn==0.58.0", "openai==3.77.0")
PLATFORMS = (*(f"manylinux_2_{n}_x86_64" for n in (17, 24, 27, 28, 34)), "manylinux2014_x86_64")
WITHOUT_WHEEL = "connection-pool"


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments)], check=True)


def pack(folder, python_version):
    from huggingface_hub import hf_hub_download
    from packaging.requirements import Requirement

    lines = (ROOT / "envs/workflow.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if line[:1].isalpha()]
    target = {"python_version": python_version, "python_full_version": f"{python_version}.0"}
    wanted = {
        pin.name: f"{pin.name}{pin.specifier}"
        for pin in pins
        if pin.name not in PRESENT and (not pin.marker or pin.marker.evaluate(target))
    }
    download = ["download", "--only-binary=:all:", f"--python-version={python_version}"]
    download += [f"--platform={platform}" for platform in PLATFORMS]
    workflow, engine = folder / "workflow", folder / "engine"
    for part in (workflow, engine):
        shutil.rmtree(part, ignore_errors=True)
    pip("wheel", "--no-deps", "--wheel-dir", workflow, ROOT, wanted.pop(WITHOUT_WHEEL))
    pip(*download, "--no-deps", "--dest", workflow, *wanted.values())
    pip(*download, "--dest", engine, *SERVING)
    for name in ("click", "h11", "idna"):  # transformers needs the machine's own
        for wheel in engine.glob(f"{name}-*"):
            wheel.unlink()
    (folder / "tokenizer").mkdir(exist_ok=True)
    for name in TOKENIZER_FILES:
        shutil.copyfile(hf_hub_download(TOKENIZER, name), folder / "tokenizer" / name)


def install(folder, part, target):
    """The engine's packages stay apart from the workflow's, as they need different versions."""
    if not target.exists():
        wheels = (folder / part).glob("*.whl")
        pip("install", "--no-index", "--no-deps", "--no-compile", "--target", target, *wheels)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python-version", default="3.12", help="of the GPU machine")
    asked = parser.parse_args()
    pack(asked.folder, asked.python_version)
