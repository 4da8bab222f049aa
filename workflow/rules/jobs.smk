# The work itself. A rule's output is only a receipt: Snakemake deletes a job's outputs before it
# runs the job again, and the store's records must survive that.

for kind in ("run", "fit", "calibrate"):

    rule:
        name:
            kind
        output:
            SWEEP.path("receipts", f"{kind}-{{id}}"),
        log:
            SWEEP.path("logs", f"{kind}-{{id}}.log"),
        wildcard_constraints:
            id=r"h[0-9a-f]+",
        priority: HOST.priority(kind)
        conda:
            "../envs/hbounds.yaml"
        threads: SWEEP.plan.config.resources.threads
        resources:
            **HOST.resources(kind),
        params:
            step=HOST.step("job", f"{kind}-{{id}}"),
        shell:
            "exec {params.step}"
