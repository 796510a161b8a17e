# Derives the metrics and the verdict of each stored attempt of one recipe.
rule metrics:
    input:
        inputs.jobs_of_recipe,
        ancient(inputs.past_jobs_of_recipe),
    output:
        "{results}/metrics/{recipe}.json",
    log:
        "{results}/.work/logs/metrics/{recipe}.log",
    localrule: True
    threads: 0
    run:
        with call.running(log[0]):
            call.metrics.write(wildcards.recipe)


# This is a checkpoint because the tables decide which plots there are.
checkpoint tables:
    input:
        inputs.metrics_files,
        inputs.rounds,
    output:
        points="{results}/points.csv",
        history="{results}/history.csv",
        tables="{results}/.work/tables.json",
        plots="{results}/.work/plots.json",
    log:
        "{results}/.work/logs/tables.log",
    localrule: True
    run:
        with call.running(log[0]):
            call.write_tables()
