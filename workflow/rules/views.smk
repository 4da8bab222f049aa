# Views of the store, built on the submitting host. MLflow's SQLite takes one writer at a time.


rule publish:
    input:
        SWEEP.path("receipts", "run-{id}"),
    output:
        SWEEP.path("receipts", "published-run-{id}"),
    log:
        SWEEP.path("logs", "published-run-{id}.log"),
    priority: 2
    localrule: True
    conda:
        "../envs/hbounds.yaml"
    resources:
        mlflow=1,
    params:
        step=HOST.step("publish", "run-{id}"),
    shell:
        "exec {params.step}"


rule tabulate:
    input:
        SWEEP.receipts(),
    output:
        SWEEP.path("receipts", "tables"),
        [
            report(SWEEP.path("tables", f"{name}.csv"), category="Tables")
            for name in (
                "cells",
                "bounds",
                "theorems",
                "summary",
                "ranking",
                "robustness",
                "frontier",
            )
        ],
    log:
        SWEEP.path("logs", "tables.log"),
    localrule: True
    conda:
        "../envs/hbounds.yaml"
    params:
        step=HOST.step("tables"),
    shell:
        "exec {params.step}"


rule report:
    input:
        SWEEP.path("receipts", "tables"),
    output:
        SWEEP.path("receipts", "report"),
        report(SWEEP.path("report.html"), category="Findings"),
        report(
            directory(SWEEP.path("receipts", "figures")),
            patterns=["{name}.png"],
            category="Figures",
        ),
    log:
        SWEEP.path("logs", "report.log"),
    localrule: True
    conda:
        "../envs/hbounds.yaml"
    threads: HOST.drawing[0]
    params:
        step=HOST.step("report"),
        workers=HOST.drawing[1],
    shell:
        "OMP_NUM_THREADS={params.workers} exec {params.step}"


rule publish_runs:
    input:
        SWEEP.receipts(),
    output:
        SWEEP.path("receipts", "mlflow-runs"),
    log:
        SWEEP.path("logs", "mlflow-runs.log"),
    priority: 1
    localrule: True
    conda:
        "../envs/hbounds.yaml"
    resources:
        mlflow=1,
    params:
        step=HOST.step("mlflow-runs"),
    shell:
        "exec {params.step}"


rule publish_files:
    input:
        SWEEP.path("receipts", "report"),
    output:
        SWEEP.path("receipts", "mlflow-files"),
    log:
        SWEEP.path("logs", "mlflow-files.log"),
    localrule: True
    conda:
        "../envs/hbounds.yaml"
    resources:
        mlflow=1,
    params:
        step=HOST.step("mlflow-files"),
    shell:
        "exec {params.step}"
