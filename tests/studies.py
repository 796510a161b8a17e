"""A study in a temporary folder, driven as its user would."""

import contextlib
import copy
import csv
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import yaml

from servemake.study.creation import COPIED, SNAKEFILE, WORKFLOW

BIN = Path(sys.executable).parent
ARGS = {"tensor-parallel-size": 2, "max-num-seqs": 64}
RECIPE = {
    "schema": 2,
    "name": "small",
    "model": {"path": "some-model", "container": "simulator", "precision": "fp8"},
    "resources": {"gpu_type": "h100", "gpus_per_node": 2},
    "engine": "vllm",
    "frontend": {"type": "dynamo", "enable_multiple_frontends": False},
    "roles": {
        "prefill": {"nodes": 1, "workers": 1, "args": dict(ARGS)},
        "decode": {"nodes": 1, "workers": 1, "args": dict(ARGS)},
    },
    "benchmark": {
        "type": "sa-bench",
        "isl": 64,
        "osl": 16,
        "concurrencies": [1, 4],
        "num_prompts_mult": 3,
        "num_warmup_mult": 0,
        "use_chat_template": False,
    },
}


MOCK_RECIPE = {
    "schema": 2,
    "name": "m",
    "model": {"path": "./model", "container": "none", "precision": "f16"},
    "resources": {"gpu_type": "cpu", "gpus_per_node": 1},
    "engine": {
        "type": "command",
        "command": "mock-engine --host {host} --port {port}",
        "served_model_name": "m",
        "health_path": "/health",
    },
    "roles": {"agg": {"nodes": 1, "workers": 1}},
    "benchmark": RECIPE["benchmark"] | {"concurrencies": [2, 4], "num_prompts_mult": 2},
}


def merged(base, changes):
    result = copy.deepcopy(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if both else value
    return {key: value for key, value in result.items() if value is not None}


def until(condition, timeout_s=120):
    deadline = time.monotonic() + timeout_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s} s in vain"
        time.sleep(0.05)
    return found


class StudyFolder:
    def __init__(self, root, cluster=None, profile="slurm"):
        self.root, self.cluster = root, cluster
        self.profile = ["--profile", profile] if cluster else []
        self.results = root / "results"
        self.env = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        self._started = []
        self.write("Snakefile", SNAKEFILE)
        for path in (path for pattern in COPIED for path in WORKFLOW.glob(pattern)):
            self.write(path.relative_to(WORKFLOW), path.read_text())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.wait()
        if self.cluster:
            until(self._has_cleared_queue, 90)

    def _has_cleared_queue(self):
        """The next test shares the cluster, and would take a job that is ending for its own."""
        user = f"--user={self.root.stat().st_uid if self.root.exists() else 0}"
        self.cluster.run("scancel", user)
        return not self.cluster.run("squeue", "-h", user).strip()

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        return path

    def recipe(self, file="small.yaml", **changes):
        self.configure(recipes=["recipes/mine"])
        return self.write(f"recipes/mine/{file}", merged(RECIPE, changes))

    def mock_recipe(self, file="m.yaml", **changes):
        """A recipe that runs the study's own copy of tests/mock_engine.py, which is on PATH."""
        if not (self.root / "bin/mock-engine").exists():
            source = Path(__file__).with_name("mock_engine.py").read_text()
            self.write(
                "bin/mock-engine", source.replace("/usr/bin/env python3", sys.executable)
            ).chmod(0o755)
            self.write("model/config.json", "{}")
            self.write("model/model.safetensors", "2")
            self.env["PATH"] = f"{self.root}/bin{os.pathsep}{self.env['PATH']}"
        self.configure(recipes=["recipes/mine"])
        return self.write(f"recipes/mine/{file}", merged(MOCK_RECIPE, changes))

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))

    def measure(self, *settings, **options):
        """Runs the workflow as far as the tables, which saves the time of the plots."""
        table = (self.results / "points.csv").relative_to(self.root)
        return self.run(table, *(["--config", *settings] if settings else []), **options)

    def git(self, *arguments):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.org"]
        return subprocess.check_output(
            ["git", *identity, *map(str, arguments)], cwd=self.root, text=True
        )

    def configure(self, **settings):
        self._update("config/config.yaml", settings)

    def site(self, **keys):
        self._update("config/site.yaml", keys)

    def start(self, *arguments, program="snakemake", **env):
        profile = self.profile if program == "snakemake" else []
        command = ["env", "--default-signal", program, *profile, *map(str, arguments)]
        output = self.root.parent / f"output-{len(self._started)}.txt"
        with output.open("w") as file:
            process = subprocess.Popen(
                self.cluster.as_user(*command) if self.cluster else command,
                cwd=self.root,
                env=self.env | self._own_leases(arguments) | env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        process.output = output.read_text
        self._started.append(process)
        return process

    def start_stalling(self, **env):
        """Returns during a second point that never ends, so that a test cannot come too late."""
        controller = self.start(SERVEMAKE_SIM_FAULT="stall-after:9", **env)
        self.wait_for_point(2)
        return controller

    def run(self, *arguments, status=0, **options):
        """The output of a call that must end with this status."""
        process = self.start(*arguments, **options)
        assert status in (process.wait(500), None), process.output()
        assert "Traceback" not in process.output(), process.output()
        return process.output()

    def status(self, *arguments):
        return {row["recipe"]: row for row in self.json("status", *arguments)}

    def json(self, *arguments, **options):
        output = self.run(*arguments, "--json", program="servemake", **options)
        return [json.loads(line) for line in output.splitlines() if line.startswith("{")]

    def points(self, table="points.csv"):
        with (self.results / table).open() as file:
            return list(csv.DictReader(file))

    def report(self):
        return (self.results / "PERF_REPORT.html").read_text()

    def stored(self):
        """The content of each stored attempt."""
        return {path: path.read_bytes() for path in self.results.glob("measurements/*/*.gz")}

    def jobs(self):
        records = [json.loads(p.read_text()) for p in self.results.glob("measurements/*/job-*")]
        return sorted(records, key=lambda record: record["submitted_at"])

    def logs(self, name):
        return "".join(path.read_text() for path in self.results.glob(f"jobs/*/logs/{name}.log"))

    def wait_for_point(self, number):
        """Returns while that point, counted from 1, is being measured."""

        def phases():
            return [phase["kind"] for job in self.jobs()[-1:] for phase in job["timeline"]]

        until(lambda: phases().count("idle") >= number)
        time.sleep(0.5)

    def processes(self, name=""):
        """What this study's jobs have started, found by the tag that only they carry."""
        settings = self.results.glob("jobs/*/scripts/job.env")
        tags = {line.partition("=")[2] for f in settings for line in f.read_text().split("\n")}
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                tag = process.environ().get("SERVEMAKE_TAG", "")
                if tag and tag.split(".")[0] in tags and name in tag:
                    found.append(process)
        return found

    def queue(self):
        return self.cluster.run("squeue", "-h", "-o", "%i").split()

    def _own_leases(self, arguments):
        """Simulators have their own addresses, so they need not wait for another test's engine."""
        texts = [path.read_text(errors="replace") for path in self.root.glob("recipes/**/*.yaml")]
        images = {image for text in texts for image in re.findall(r"container: *(\w*)", text)}
        if self.cluster or images != {"simulator"} or f"recipes={WORKFLOW}" in str(arguments):
            return {}
        (folder := self.root.parent / "tmp").mkdir(exist_ok=True)
        return {"TMPDIR": str(folder)}

    def _update(self, name, changes):
        path = self.root / name
        self.write(name, merged(yaml.safe_load(path.read_text()) if path.exists() else {}, changes))
