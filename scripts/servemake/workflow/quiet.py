"""Drops those of Snakemake's messages that mislead here, or that say nothing."""

import logging
import re

_NEEDLESS = re.compile(
    r"Select jobs to execute|Execute \d+ jobs|Touching output file|Conda environments: ignored"
    r"|Using shell: |Assuming unrestricted shared|Cleaning up SLURM log files|SLURM run ID"
    # The executor is given no account where Slurm keeps none.
    r"|No SLURM account given|No account was given|Unable to guess SLURM account"
    # The job's own diagnosis says more, and the rule's error names its log.
    r"|RuleException:\s+CalledProcessError.*\s+Command .* -m servemake\.job "
)


def quieten_snakemake() -> None:
    logger = logging.getLogger("snakemake.logging")
    logger.addFilter(lambda record: not _NEEDLESS.match(str(record.msg).lstrip()))
