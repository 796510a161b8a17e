# results/plots/ is no output, so that a plot that has not changed is kept.
rule plots:
    input:
        rules.metrics.output.tables,
    output:
        "{results}/.work/plots.json",
    log:
        "{results}/.work/logs/plots.log",
    localrule: True
    message:
        "Drawing the plots"
    run:
        controller.run_stage("draw", log[0])


rule report_page:
    input:
        rules.metrics.output,
        rules.plots.output,
    output:
        "{results}/PERF_REPORT.html",
    log:
        "{results}/.work/logs/report_page.log",
    localrule: True
    message:
        "Writing the report"
    run:
        controller.run_stage("page", log[0])
