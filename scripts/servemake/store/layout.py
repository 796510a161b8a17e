"""Where things lie in results/."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class JobFolder:
    """The scripts and logs of one launch. They name hosts and paths, so they are not committed."""

    root: Path

    @property
    def spec(self) -> Path:
        return self.root / "order.json"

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
    def lock(self) -> Path:
        return self.root / ".lock"

    @property
    def stop_request(self) -> Path:
        return self.root / "stop"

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
        """An empty file for each job that has not been seen to end."""
        return self.jobs / ".open"

    @property
    def recipe_paths(self) -> Path:
        return self.jobs / ".recipe-paths"

    @property
    def reruns(self) -> Path:
        return self.jobs / ".reruns.json"

    @property
    def work(self) -> Path:
        """What can be rebuilt from the rest, and may be deleted."""
        return self.root / ".work"

    def job(self, job_id: str) -> JobFolder:
        return JobFolder(self.jobs / job_id)

    def job_record(self, deployment_key: str, job_id: str) -> Path:
        return self.measurements / deployment_key / f"job-{job_id}.json"

    def recipe_record(self, deployment_key: str, record_key: str) -> Path:
        return self.measurements / deployment_key / f"recipe-{record_key}.json"

    def attempt(self, deployment_key: str, point_key: str, number: int) -> Path:
        return self.measurements / deployment_key / f"{point_key}-{number}.json.gz"
