rule raw_logs:
    input:
        job_markers,
    output:
        "{results}/.work/inventory.json",
    log:
        "{results}/.work/logs/raw_logs.log",
    localrule: True
    message:
        "Collecting the raw records"
    run:
        controller.collect(log[0])


rule metrics:
    input:
        rules.raw_logs.output,
    output:
        tables="{results}/.work/tables.json",
        points="{results}/points.csv",
    log:
        "{results}/.work/logs/metrics.log",
    localrule: True
    message:
        "Deriving metrics and verdicts"
    run:
        controller.run_stage("metrics", log[0])
