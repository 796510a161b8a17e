"""Checks the search or the tuner against its grid, on this machine's GPU.

    python -m benchmarks.gpu.decisions search --kit KIT
    python -m benchmarks.gpu.decisions tuning --kit KIT --tpot-ms MS

The search runs five times on one deployment that is kept alive. The grid is measured three times
between those runs, so that both meet the same drift. The tuner chooses among six variants, and the
rest of their grid is measured afterwards.
"""

import csv
import re
import statistics
import subprocess
import time
from collections import defaultdict
from itertools import product

import yaml

from benchmarks.gpu.__main__ import CONFIG, archived, common_arguments, set_up

WORKLOAD = {"isl": 256, "osl": 16, "num_prompts_mult": 4, "num_warmup_mult": 1}
# The SLO is the TPOT of this concurrency, so that the answer lies within the grid on any GPU.
ANCHOR = 36
GRID = list(range(28, 48, 2))
TTFT_MS = 5000
VARIANTS = {"cb-max-batch-tokens": [256, 2048], "cb-num-blocks": [80, 160, 4096]}
VARIANT_LOADS = [8, 16, 30]


class Bench:
    def __init__(self, study, env):
        self.study, self.env, self.began = study, env, time.monotonic()
        self.base = yaml.safe_load(next(study.glob("recipes/gpu/*")).read_text())

    def recipe(self, name, args=None, **benchmark):
        recipe = yaml.safe_load(yaml.safe_dump(self.base)) | {"name": name.replace("/", "-")}
        recipe["benchmark"] |= WORKLOAD | benchmark
        recipe["roles"]["agg"]["args"] |= args or {}
        if benchmark.get("type") == "manual":
            recipe["benchmark"] = benchmark
        (path := self.study / f"recipes/{name}.yaml").parent.mkdir(exist_ok=True)
        path.write_text(yaml.safe_dump(recipe))
        return f"recipes=recipes/{name}.yaml"

    def start(self, *settings):
        command = ["snakemake", "results/points.csv", "--config", *settings]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, cwd=self.study, env=self.env, **pipes)

    def run(self, *settings):
        call = self.start(*settings)
        output = call.communicate()[0]
        if call.returncode:
            print(output)
        return output

    def say(self, text):
        print(f"{time.monotonic() - self.began:4.0f} s  {text}", flush=True)

    def runs(self, prefix, column):
        values = defaultdict(list)
        with (self.study / "results/points.csv").open() as file:
            for row in csv.DictReader(file):
                if row["recipe"].startswith(prefix) and row["valid"] == "true":
                    value = row[column] or row[column.removeprefix("steady_")]
                    values[row["recipe"], int(row["concurrency"])].append(float(value))
        return dict(sorted(values.items()))

    def medians(self, prefix, column):
        return {key: statistics.median(found) for key, found in self.runs(prefix, column).items()}

    def set_slo(self, tpot_ms):
        slo = {"name": "chat", "ttft_p95_ms": TTFT_MS, "tpot_p95_ms": tpot_ms}
        (self.study / "config/config.yaml").write_text(yaml.safe_dump(CONFIG | {"slos": [slo]}))


def check_search(bench):
    host = bench.start(bench.recipe("host", type="manual"))
    try:
        next(line for line in host.stdout if "serving" in line)
        bench.run(bench.recipe("anchor", concurrencies=[ANCHOR], repeats=3))
        limit = round(min(bench.runs("anchor", "tpot_p95_ms")["anchor", ANCHOR]), 1)
        bench.set_slo(limit)
        grid, answers = defaultdict(list), []
        for number in range(5):
            if number % 2 == 0:
                bench.run(bench.recipe("grid", concurrencies=GRID), "rerun=grid")
                for (_, level), runs in bench.runs("grid", "tpot_p95_ms").items():
                    grid[level].append(round(runs[0], 1))
                bench.say(f"TPOT p95 against {limit} ms: {dict(grid)}")
            asked = bench.recipe("search", search={"max_concurrency": 256})
            output = bench.run(asked, "rerun=search")
            answers.append(int(re.findall(r"\] search.*: concurrency (\d+)", output)[-1]))
            bench.say(f"the search's answer is {answers[-1]}")
        best = max(level for level, runs in grid.items() if statistics.median(runs) <= limit)
        agreeing = sum(abs(answer - best) <= 0.1 * best for answer in answers)
        bench.say(f"the grid's answer is {best}, and {agreeing} of 5 searches are within 10% of it")
    finally:
        subprocess.run(["servemake", "cancel", "host"], cwd=bench.study, env=bench.env)
        host.communicate()


def check_tuning(bench, limit):
    bench.set_slo(limit)
    for values in product(*VARIANTS.values()):
        name = "variants/" + "-".join(map(str, values))
        args = dict(zip(VARIANTS, values, strict=True))
        bench.recipe(name, args, concurrencies=VARIANT_LOADS, num_prompts_mult=3)
    output = bench.run("recipes=recipes/variants", "tune=true")
    bench.say(output[output.rfind("Tuning ") :])
    bench.run("recipes=recipes/variants")
    tpot, ttft = (bench.medians("variants", f"{kind}_p95_ms") for kind in ("tpot", "ttft"))
    rates = bench.medians("variants", "steady_total_tok_s")
    for point in sorted(rates, key=rates.get, reverse=True):
        verdict = "meets" if tpot[point] <= limit and ttft[point] <= TTFT_MS else "misses"
        bench.say(f"{point}: {rates[point]:.0f} tok/s, TPOT {tpot[point]:.1f}, {verdict} the SLO")


if __name__ == "__main__":
    parser = common_arguments(__doc__)
    parser.add_argument("check", choices=["search", "tuning"])
    parser.add_argument("--tpot-ms", type=float, default=28, help="the limit of the tuning's SLO")
    asked = parser.parse_args()
    bench = Bench(*set_up(asked))
    with archived(bench.study, asked.archive):
        check_search(bench) if asked.check == "search" else check_tuning(bench, asked.tpot_ms)
