"""Names the files and folders of results/."""

import re
import secrets
from dataclasses import dataclass
from pathlib import Path


def unique(name: str) -> str:
    return f"{name}_{secrets.token_hex(4)}"


def numbered_job(recipe: str, deployment_key: str, number: int) -> str:
    words = re.sub("[^A-Za-z0-9]+", "-", recipe)[:48].strip("-") or "job"
    return f"{words}-{deployment_key[:6]}-{number}"


def job_name(job_id: str) -> str:
    """Drops the part of a job's id that only tells clones apart."""
    return job_id.partition("_")[0]


@dataclass(frozen=True)
class JobFolder:
    """Holds one launch's scripts and logs. They name hosts and paths, so git ignores them."""

    root: Path

    @property
    def spec(self) -> Path:
        return self.root / "job.json"

    @property
    def format_1_spec(self) -> Path:
        return self.root / "order.json"

    @property
    def output(self) -> Path:
        """Holds what the supervisor and Slurm print."""
        return self.root / "supervisor.log"

    @property
    def scripts(self) -> Path:
        return self.root / "scripts"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    @property
    def progress(self) -> Path:
        return self.root / "progress.log"

    @property
    def state(self) -> Path:
        return self.root / "state.json"

    @property
    def lock(self) -> Path:
        return self.root / ".lock"

    @property
    def stop_request(self) -> Path:
        return self.root / "stop"

    @property
    def guests(self) -> Path:
        """Has a file for each job that waits to use this job's deployment."""
        return self.root / "guests"

    @property
    def kept_alive(self) -> Path:
        """Exists while the deployment is up only for others to use."""
        return self.root / "kept-alive"

    @property
    def cancel_request(self) -> Path:
        return self.root / "cancel"

    def process_log(self, name: str) -> Path:
        return self.logs / f"{name}.log"


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def report(self) -> Path:
        return self.root / "PERF_REPORT.html"

    @property
    def points_csv(self) -> Path:
        return self.root / "points.csv"

    @property
    def plots(self) -> Path:
        return self.root / "plots"

    @property
    def history_csv(self) -> Path:
        return self.root / "history.csv"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics"

    @property
    def tunings(self) -> Path:
        return self.root / "tunings"

    @property
    def imports(self) -> Path:
        return self.root / "imports"

    @property
    def measurements(self) -> Path:
        return self.root / "measurements"

    @property
    def jobs(self) -> Path:
        return self.root / "jobs"

    @property
    def open_jobs(self) -> Path:
        """Holds a claim for each job that has not been seen to end."""
        return self.jobs / ".open"

    @property
    def recipe_paths(self) -> Path:
        return self.jobs / ".recipe-paths"

    @property
    def work(self) -> Path:
        """Holds files that can be rebuilt from the rest, so it may be deleted."""
        return self.root / ".work"

    @property
    def tables(self) -> Path:
        return self.work / "tables.json"

    def metrics_file(self, recipe: str) -> Path:
        return self.metrics / f"{recipe}.json"

    def plot_files(self, name: str) -> tuple[Path, Path, Path]:
        """Returns a plot's SVG, its PNG, and the file from which the report takes it."""
        drawing = self.work / "drawings" / f"{name}.json"
        return self.plots / f"{name}.svg", self.plots / f"{name}.png", drawing

    def call_lock(self, call_id: str) -> Path:
        """A call of the workflow holds this lock for as long as it runs."""
        return self.jobs / ".calls" / call_id

    def job(self, job_id: str) -> JobFolder:
        return JobFolder(self.jobs / job_name(job_id))

    def job_record(self, deployment_key: str, job_id: str) -> Path:
        return self.measurements / deployment_key / f"job-{job_id}.json"

    def recipe_record(self, deployment_key: str, record_key: str) -> Path:
        return self.measurements / deployment_key / f"recipe-{unique(record_key)}.json"

    def attempt(self, deployment_key: str, point_key: str, number: int) -> Path:
        """Returns a new name each time, so that two clones never write the same file."""
        return self.measurements / deployment_key / f"{point_key}-{unique(str(number))}.json.gz"
