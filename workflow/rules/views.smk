# Views of the store, built on the submitting host.

# SQLite takes one writer.
workflow.register_resource("mlflow", 1)


rule publish:
    input:
        SWEEP.path("receipts", "run-{id}"),
    output:
        SWEEP.path("receipts", "published-run-{id}"),
    log:
        SWEEP.path("logs", "published-run-{id}.log"),
    priority: 2
    localrule: True
    resources:
        mlflow=1,
    shell:
        "{STEP} publish run-{wildcards.id}"


rule tabulate:
    input:
        SWEEP.receipts(),
    output:
        SWEEP.path("receipts", "tables"),
        [
            report(SWEEP.path("tables", f"{name}.csv"), category="Tables")
            for name in ("cells", "bounds", "theorems", "summary", "ranking", "robustness")
        ],
    log:
        SWEEP.path("logs", "tables.log"),
    localrule: True
    shell:
        "{STEP} tables"


rule report:
    input:
        SWEEP.path("receipts", "tables"),
    output:
        SWEEP.path("receipts", "report"),
        report(SWEEP.path("report.html"), category="Findings"),
        report(directory(SWEEP.path("figures")), patterns=["{name}.png"], category="Figures"),
    log:
        SWEEP.path("logs", "report.log"),
    localrule: True
    threads: max(1, min(4, (workflow.resource_settings.cores or 1) - 1))  # one core is left for MLflow
    shell:
        "{STEP} report"


rule publish_runs:
    input:
        SWEEP.path("receipts", "tables"),
    output:
        SWEEP.path("receipts", "mlflow-runs"),
    log:
        SWEEP.path("logs", "mlflow-runs.log"),
    localrule: True
    resources:
        mlflow=1,
    shell:
        "{STEP} mlflow-runs"


rule publish_files:
    input:
        SWEEP.path("receipts", "report"),
    output:
        SWEEP.path("receipts", "mlflow-files"),
    log:
        SWEEP.path("logs", "mlflow-files.log"),
    localrule: True
    resources:
        mlflow=1,
    shell:
        "{STEP} mlflow-files"
