"""python -m servemake.launch RESULTS JOB: what the job rule runs."""

import sys
from pathlib import Path

from servemake.launch.supervisor import Supervisor
from servemake.store.layout import Layout

if __name__ == "__main__":
    results, job_id = sys.argv[1:]
    sys.exit(0 if Supervisor(Layout(Path(results)), job_id).run() else 1)
