rule launch_scripts:
    input:
        ancient(inputs.recipe_files),
    output:
        directory("{results}/jobs/{job}/scripts"),
    log:
        "{results}/.work/logs/launch_scripts/{job}.log",
    localrule: True
    run:
        with call.running(log[0]):
            call.launching.write_scripts(wildcards.job)


# Submits the job and waits for it. A job that fails is a result too, so the rule succeeds.
# Measurements and logs are no outputs, so Snakemake never deletes them.
rule cluster_job:
    input:
        rules.launch_scripts.output[0],
    output:
        touch("{results}/.work/jobs/{job}.measured"),
    log:
        "{results}/.work/logs/cluster_job/{job}.log",
    localrule: True
    threads: 0
    resources:
        own_jobs=1,
        held_nodes=lambda wildcards: call.launching.held_nodes(wildcards.job),
    run:
        with call.running(log[0]):
            call.launching.run_job(wildcards.job)


# Waits for a job that another call has launched.
rule adopted_job:
    output:
        touch("{results}/.work/jobs/{job}.adopted"),
    log:
        "{results}/.work/logs/adopted_job/{job}.log",
    localrule: True
    threads: 0
    resources:
        adopted_jobs=1,
    run:
        with call.running(log[0]):
            call.launching.wait_for_job(wildcards.job)


# Decides from this round's results whether there is another, and which jobs it has.
checkpoint round:
    input:
        inputs.jobs_of_round,
    output:
        "{results}/.work/rounds/{round}.txt",
    log:
        "{results}/.work/logs/round/{round}.log",
    localrule: True
    run:
        with call.running(log[0]):
            call.launching.end_round(wildcards.round)
