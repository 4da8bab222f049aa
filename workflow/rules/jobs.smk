# The work itself. A rule's output is only a receipt: Snakemake deletes a job's outputs before it
# runs the job again, and the store's records must survive that.


def memory(kind):
    return lambda wildcards, attempt: SWEEP.megabytes(f"{kind}-{wildcards.id}", attempt)


def minutes(kind):
    return lambda wildcards, attempt: SWEEP.minutes(f"{kind}-{wildcards.id}", attempt)


rule download:
    output:
        SWEEP.path("receipts", "data-{id}"),
    log:
        SWEEP.path("logs", "data-{id}.log"),
    localrule: True
    resources:
        downloads=1,
    shell:
        "{STEP} download {wildcards.id}"


workflow.register_resource("downloads", 1)

for kind in ("run", "fit", "calibrate"):

    rule:
        name:
            kind
        input:
            # All of them, so that bad data stops the sweep before any training.
            ancient(SWEEP.download_receipts()),
        output:
            SWEEP.path("receipts", kind + "-{id}"),
        log:
            SWEEP.path("logs", kind + "-{id}.log"),
        priority: 1 if kind == "run" else 0
        threads: SWEEP.plan.config.resources.threads
        resources:
            **(SWEEP.gpu if kind != "calibrate" else {}),
            mem_mb=memory(kind),
            runtime=minutes(kind),
        shell:
            "exec {STEP} job {rule}-{wildcards.id}"
