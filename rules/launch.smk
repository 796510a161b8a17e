rule launch_scripts:
    input:
        recipe_files,
    output:
        order="{results}/jobs/{job}/order.json",
        scripts=directory("{results}/jobs/{job}/scripts"),
    log:
        "{results}/.work/logs/{job}.log",
    localrule: True
    message:
        "Writing the launch scripts of {wildcards.job}"
    run:
        controller.render(wildcards.job, log[0])


# Measurements and logs are no outputs: Snakemake deletes those when a job fails or is forced.
rule cluster_job:
    input:
        ancient(rules.launch_scripts.output.order),
    output:
        touch("{results}/.work/jobs/{job}.measured"),
    log:
        "{results}/jobs/{job}/supervisor.log",
    conda:
        "../envs/workflow.yaml"
    resources:
        held_nodes=job_resource("held_nodes"),
        mem_mb=job_resource("mem_mb", 0),
        nodes=job_resource("nodes"),
        runtime=job_resource("runtime"),
        slurm_account=job_resource("slurm_account"),
        slurm_partition=job_resource("slurm_partition"),
        slurm_extra=job_resource("slurm_extra"),
        # These make the executor leave CPUs and job steps to us.
        cpus_per_task=-1,
        mpi="",
    params:
        python=PYTHON,
    message:
        "Launching {wildcards.job}"
    shell:
        "exec {params.python:q} -m servemake.job {wildcards.results} {wildcards.job} >>{log} 2>&1"


# A job that an earlier call submitted, and that Slurm still holds.
rule adopted_job:
    output:
        touch("{results}/.work/jobs/{job}.adopted"),
    log:
        "{results}/.work/logs/{job}.log",
    priority: 1
    localrule: True
    threads: 0
    resources:
        held_nodes=job_resource("held_nodes"),
    message:
        "Waiting for {wildcards.job}, which an earlier call submitted"
    run:
        controller.adopt(wildcards.job, log[0])
