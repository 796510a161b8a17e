"""Runs a job, or only prepares it: python -m servemake.job RESULTS JOB [--prepare]"""

import sys
from pathlib import Path

from servemake.job.preparation.before_queue import prepare_in_allocation
from servemake.job.supervisor import Supervisor
from servemake.store.layout import Layout

if __name__ == "__main__":
    results, job_id, *prepares = sys.argv[1:]
    layout = Layout(Path(results))
    if prepares:
        sys.exit(not prepare_in_allocation(layout.job(job_id)))
    sys.exit(not Supervisor(layout, job_id).run())
