"""GPU time that is servemake's own, on the test cluster: python -m benchmarks.overhead RECIPE

RECIPE is rehearsed with three concurrencies. It needs root, as the test cluster does.
"""

import statistics
import sys
import tempfile
import time
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import yaml

from servemake.formats.results import Measurement
from servemake.store.files import load
from tests.cluster import Cluster
from tests.studies import StudyFolder, merged, until

RUNS = 3


def rehearsal(folder, cluster, recipe):
    study = StudyFolder(folder, cluster)
    study.results /= "rehearsal"
    study.write("recipe.yaml", merged(recipe, {"benchmark": {"concurrencies": [16, 32, 64]}}))
    study.configure(recipes=["recipe.yaml"], rehearse=True)
    return study


def moments(study, kind, edge):
    phases = study.jobs()[-1]["timeline"]
    return [datetime.fromisoformat(p[edge]).timestamp() for p in phases if p["kind"] == kind]


def whole_job(study):
    controller = study.start(SERVEMAKE_SIM_FAULT="ignore-sigterm")
    until(lambda: study.cluster.run("squeue", "-h", "--states=RUNNING"))
    allocated = time.time()
    until(lambda: study.stored())
    until(lambda: not study.queue())
    released = time.time()
    assert controller.wait() == 0, controller.output()
    records = (load(path, Measurement).records for path in study.stored())
    spans = sorted((r.started_unix_s, r.started_unix_s + max(r.last_token_s)) for r in records)
    return {
        "allocation to all processes started": moments(study, "start-up", "end")[0] - allocated,
        "ready to first measured request": spans[0][0] - moments(study, "load", "end")[0],
        "last token to next point's first measured request": max(
            later[0] - earlier[1] for earlier, later in pairwise(spans)
        ),
        "last token to release, with SIGTERM ignored": released - spans[-1][1],
    }


def death(study):
    controller = study.start(SERVEMAKE_SIM_SPEED="0.02")
    study.wait_for_point(1)
    victim = study.processes(".decode-")[0]
    killed = time.time()
    victim.kill()
    assert controller.wait() == 1, controller.output()
    return {"a worker's death to teardown": moments(study, "teardown", "start")[0] - killed}


def main(path):
    recipe = yaml.safe_load(Path(path).read_text())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        cluster = Cluster(folder / "cluster")
        try:
            cluster.start()
            for scenario in (whole_job, death):
                places = (folder / f"{scenario.__name__}{run}/study" for run in range(RUNS))
                runs = [scenario(rehearsal(place, cluster, recipe)) for place in places]
                for label in runs[0]:
                    seconds = [run[label] for run in runs]
                    print(f"| {label} | {statistics.median(seconds):.2f} | {max(seconds):.2f} |")
        finally:
            cluster.stop()


if __name__ == "__main__":
    main(sys.argv[1])
