"""Names the ways in which a job ends through no fault of its deployment."""

from servemake.formats.results import Diagnosis

CALL_VARIABLE = "SERVEMAKE_CALL"  # holds the id of the process that started a local supervisor

RESUME = "The next call measures only what is missing."
STOPPED = Diagnosis(cause="The job was cancelled.", advice=RESUME)
CALL_ENDED = Diagnosis(cause="Snakemake was ended while the job ran.", advice=RESUME)
OUT_OF_TIME = Diagnosis(cause="The job reached its time limit.", advice=RESUME)
