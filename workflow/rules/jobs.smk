# The work itself. A rule's output is only a receipt: Snakemake deletes a job's outputs before it
# runs the job again, and the store's records must survive that.


def memory(kind):
    return lambda wildcards, attempt: SWEEP.megabytes(f"{kind}-{wildcards.id}", attempt)


def minutes(kind):
    return lambda wildcards, attempt: SWEEP.minutes(f"{kind}-{wildcards.id}", attempt)


for kind in ("run", "fit", "calibrate"):

    rule:
        name:
            kind
        output:
            SWEEP.path("receipts", kind + "-{id}"),
        log:
            SWEEP.path("logs", kind + "-{id}.log"),
        priority: 1 if kind == "run" else 0
        threads: SWEEP.plan.config.resources.threads
        resources:
            **(SWEEP.gpu(workflow) if kind != "calibrate" else {}),
            mem_mb=memory(kind),
            runtime=minutes(kind),
        shell:
            "exec {STEP} job {rule}-{wildcards.id}"
