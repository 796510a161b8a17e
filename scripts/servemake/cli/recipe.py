"""Implements `servemake recipe`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from servemake.cli.site import study_site_file
from servemake.errors import InputError, LaunchError
from servemake.messages import print_message


def recipe(
    command: Annotated[
        list[str], typer.Argument(help="Such as: vllm serve MODEL --tensor-parallel-size 8")
    ],
    name: Annotated[str | None, typer.Option(help="Default: from the model and engine.")] = None,
    image: Annotated[str | None, typer.Option(help="Default: none, so it runs from PATH.")] = None,
    gpu_type: Annotated[str | None, typer.Option(help="Default: that of this machine.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: recipes/NAME.yaml; - prints it.")
    ] = None,
) -> None:
    """Write a recipe for one machine from a `vllm serve` or `sglang.launch_server` command line.

    Options come before the command. Example: servemake recipe vllm serve Qwen/Qwen3-8B -tp 2
    """
    from servemake.recipes.from_command import draft_recipe

    draft = draft_recipe(command, name=name, image=image, gpu_type=gpu_type or _local_gpu())
    for note in draft.notes:
        print_message(f"note: {note}")
    if str(output) == "-":
        print(draft.text, end="")
        return
    path = output or Path("recipes", f"{draft.name}.yaml")
    if path.exists():
        raise InputError("exists already. Choose another --name or --output.", path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(draft.text, encoding="utf-8")
    print(f"Wrote {path}\nNext: snakemake --config recipes={path}")


def _local_gpu() -> str:
    from servemake.cluster.programs import run_program
    from servemake.recipes.site_file import load_site

    if (file := study_site_file()) and (gpu_type := load_site(file).gpu_type):
        return gpu_type
    query = "nvidia-smi -L || cat /sys/class/drm/*/device/product_name"
    try:
        names = run_program(["sh", "-c", query], timeout_s=20)
    except LaunchError:
        names = ""
    if found := re.search(r"\b(?:G?[ABHL]\d{1,3}S?|MI\d{3}\w?|GH200)\b", names):
        return found[0].lower()
    raise InputError(
        "The type of this machine's GPUs is unknown. Put --gpu-type, such as h100 or cpu, "
        "before the command."
    )
