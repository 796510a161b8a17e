"""Turns the exception that ends a job into its diagnosis."""

import errno
import traceback

from servemake.errors import ServemakeError
from servemake.formats.results import Diagnosis

_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EFBIG)


def diagnose_exception(error: Exception) -> Diagnosis:
    if isinstance(error, ServemakeError):
        return Diagnosis(cause=str(error))
    if not isinstance(error, OSError):
        traceback.print_exception(error)
        advice = "Please report it, with the job's supervisor.log."
        return Diagnosis(cause=f"servemake failed: {error!r}.", advice=advice)
    if error.errno in _DISK_ERRORS:
        return disk_failure(error)
    subject = f"{error.filename}: " if error.filename else ""
    return Diagnosis(cause=f"A system call failed: {subject}{error.strerror or error}.")


def disk_failure(error: OSError) -> Diagnosis:
    return Diagnosis(
        cause=f"The results folder cannot be written: {error.strerror}.",
        advice="Free some space. The next call measures only what is missing.",
    )
