"""Times every feature through the workflow and the command line: python -m benchmarks.features

Each row is one new process, on a study of the given size with ten stored points a recipe.
"""

import json
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from benchmarks.studies import START, records
from servemake.dispatch.records import record_recipe
from servemake.formats.keys import point_key
from servemake.formats.results import JobRecord, Measurement
from servemake.store import files
from servemake.study.selection import select
from servemake.study.study import open_study
from tests.studies import StudyFolder, until

SIZES = (3, 100, 1000)  # small, usual, and ten times that
LOAD = {"isl": 1024, "osl": 128, "concurrencies": [2**n for n in range(10)], "num_prompts_mult": 2}


def timed(study, *arguments, program="snakemake"):
    started = time.perf_counter()
    process = study.start(*arguments, program=program)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, process.output()[-3000:]
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss >> 10} MB"


def write_recipes(study, count):
    for number in range(count):
        study.recipe(
            f"r{number}.yaml",
            name=f"r{number}",
            model={"path": f"model-{number // 100}"},
            roles={"decode": {"args": {"max-num-seqs": 512 + number}}},
            benchmark=LOAD,
        )


def store_points(folder):
    with chdir(folder.root):
        study = open_study()
        for variant in select(study.settings, study.catalog).variants:
            key, layout = variant.deployment.key, study.layout
            record_recipe(study, variant)
            job = JobRecord(id="1", deployment_key=key, state="finished", submitted_at=START)
            files.save(layout.job_record(key, "1"), job, durable=False)
            for point in variant.points:
                raw = records(point, variant.deployment)
                stored = Measurement(
                    deployment_key=key, point=point, job="1", measured_at=START, records=raw
                )
                files.save(layout.attempt(key, point_key(key, point), 1), stored, durable=False)


def result_file(number):
    """As `vllm bench serve` writes it."""
    sent, seconds = 10 * (number + 1), 1.7
    run = {"backend": "vllm", "model_id": "made-up", "max_concurrency": number + 1}
    counts = {"num_prompts": sent, "completed": sent, "failed": 0, "duration": seconds}
    tokens = {"total_input_tokens": 64 * sent, "total_output_tokens": 16 * sent}
    tokens["output_throughput"] = 16 * sent / seconds
    return run | counts | tokens | {"median_ttft_ms": 20, "median_tpot_ms": 10, "mean_ttft_ms": 21}


def by_size(folder, count):
    study = StudyFolder(folder)
    write_recipes(study, count)

    def command(*arguments):
        return timed(study, *arguments, program="servemake")

    yield "`servemake plan`", command("plan", "--json", "recipes/mine")
    yield "`servemake check`", command("check", "--fail-on", "error", "recipes/mine")
    yield "`snakemake -n`, all stale", timed(study, "-n")
    # A child's peak memory starts at its parent's, so this process must stay small.
    filler = multiprocessing.Process(target=store_points, args=[study])
    filler.start()
    filler.join()
    yield "`snakemake report`, from nothing", timed(study, "report")
    timed(study)
    yield "`snakemake`, nothing to do", timed(study)
    yield "`servemake status`", command("status", "--json")
    yield "`servemake compare`", command("compare", "r0", "r1")
    yield "`servemake compare`, all with all", command("compare", "r*", "r*", "--markdown")
    yield "`snakemake --summary`", timed(study, "--summary")
    yield "`servemake export`", command("export")
    study.configure(prices={"h100": 3})
    yield "`snakemake report`, after a new price", timed(study, "report")
    results = [study.write(f"old/{n}.json", json.dumps(result_file(n))) for n in range(count)]
    yield "`servemake import`, a file for each", command("import", "--gpus", 8, *results)
    study.configure(repeats=3)
    yield (
        "`snakemake -n`, a round of tuning for each model",
        timed(study, "-n", "--config", "tune=true"),
    )
    shutil.rmtree(folder)


def once(folder):
    study = StudyFolder(folder)
    yield "`servemake init`", timed(study, "init", "new", program="servemake")
    yield "`snakemake`: the quickstart", timed(study)
    shutil.rmtree(study.results / "plots")
    shutil.rmtree(study.results / ".work")
    yield "`snakemake report`: the quickstart, from nothing", timed(study, "report")
    yield "`snakemake profile`: the quickstart", timed(study, "profile")
    yield "`servemake logs`", timed(study, "logs", "quickstart-1p1d", program="servemake")
    command = ["recipe", "--gpu-type", "h100", "vllm", "serve", "org/model", "-tp", 2]
    yield "`servemake recipe`", timed(study, *command, program="servemake")
    yield (
        "`snakemake`: the tuning quickstart",
        timed(study, "--config", "recipes=examples/tuning.yaml"),
    )
    study.write("Empty", "")
    yield "`snakemake` on an empty Snakefile", timed(study, "--snakefile", "Empty")
    with study:
        server = study.start(
            "simulate", "--port", 18_321, program="servemake", SERVEMAKE_SIM_SPEED="20"
        )
        until(server.output)
        url = "http://127.0.0.1:18321"
        for requests in (200, 2000):
            load = ["--isl", 128, "--osl", 16, "--concurrency", 64, "--requests", requests]
            label = f"`servemake load`, {requests} requests"
            yield label, timed(study, "load", url, *load, program="servemake")
            saving = timed(study, "load", url, *load, "--save", "mine", program="servemake")
            yield f"{label}, with `--save`", saving
        for lengths in ("1K,20K", "10K,200K"):
            needle = timed(study, "needle", url, "--lengths", lengths, program="servemake")
            yield f"`servemake needle`, {lengths}", needle
        search = ["--isl", 128, "--osl", 16, "--slo", "tpot_p95_ms=50", "--max-concurrency", 64]
        yield "`servemake search`", timed(study, "search", url, *search, program="servemake")


def main(sizes):
    with tempfile.TemporaryDirectory() as name:
        columns = [dict(by_size(Path(name, str(count), "study"), count)) for count in sizes]
        print("| Task |", " | ".join(f"{count:,} recipes" for count in sizes), "|")
        for task in columns[0]:
            print(f"| {task} |", " | ".join(column[task] for column in columns), "|")
        for task, figures in once(Path(name, "once", "study")):
            print(f"| {task} | {figures} |")


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or SIZES)
