include: "rules/common.smk"
include: "rules/launch.smk"
include: "rules/analysis.smk"
include: "rules/report.smk"


# Measures what is stale, then writes the report.
rule all:
    default_target: True
    input:
        job_markers,
        report_files,


# Writes the report from what is stored. It never launches anything.
rule report:
    input:
        report_files,


# Takes traces into results/profiles/. They never count as measurements.
rule profile:
    input:
        job_markers,
        report_files,
