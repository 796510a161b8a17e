include: "rules/common.smk"
include: "rules/launch.smk"
include: "rules/metrics.smk"
include: "rules/report.smk"


# Measures what is stale, then writes the report.
rule all:
    default_target: True
    input:
        inputs.report,


# Writes the report from what is stored. It is the only target that never launches anything.
rule report:
    input:
        inputs.report,


# Takes traces into results/profiles/. They never count as measurements.
rule profile:
    input:
        inputs.report,
