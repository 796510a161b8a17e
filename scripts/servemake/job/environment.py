"""Hands a job its secrets, and clears the variables that its processes must not inherit."""

import os

from servemake.client.http.target import API_KEY_VARIABLES
from servemake.cluster.job_spec import JobSpec
from servemake.masking.secrets import SECRET_PREFIX

# An inner srun would take these for options of its own step.
_STEP_VARIABLES = ("SLURM_", "SRUN_", "SBATCH_")


_KEPT = ("SLURM_JOB_ID", "SLURM_CONF")


def secret_variable(job_id: str, name: str) -> str:
    """Carries a recipe's secret from the controller to its job, and to no other."""
    return f"{SECRET_PREFIX}{job_id.replace('-', '_')}__{name}"


def adopt_environment(spec: JobSpec) -> None:
    own = secret_variable(spec.id, "")
    for name in list(os.environ):
        is_foreign_secret = name.startswith(SECRET_PREFIX) and "__" in name
        if name.startswith(own):
            os.environ[SECRET_PREFIX + name.removeprefix(own)] = os.environ.pop(name)
        elif is_foreign_secret or (name.startswith(_STEP_VARIABLES) and not name.startswith(_KEPT)):
            del os.environ[name]
    if key := os.environ.get(f"{SECRET_PREFIX}API_KEY"):
        os.environ[API_KEY_VARIABLES[0]] = key
