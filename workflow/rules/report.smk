# Views of the results, built on the submitting host.

TABLES = ["cells", "bounds", "theorems", "summary", "ranking", "robustness", "frontier"]


rule tabulate:
    input:
        plan=SWEEP.plan_for("tabulate"),
        rows=SWEEP.job_outputs,
    output:
        [report(str(RESULTS / f"tables/{name}.csv"), category="Tables") for name in TABLES],
        RESULTS / "tables/parquet/cells.parquet",
    log:
        RESULTS / "logs/tabulate.log",
    benchmark:
        RESULTS / "benchmarks/tabulate.tsv"
    localrule: True
    conda:
        "../envs/hbounds.yaml"
    params:
        step=SWEEP.command("tabulate"),
    shell:
        "exec {params.step} {input.plan:q} {input.rows:q} &> {log:q}"


# It runs only when one of its files is asked for, and needs no other dataset's jobs.
rule tabulate_dataset:
    input:
        plan=SWEEP.plan_for("tabulate_dataset"),
        rows=SWEEP.job_outputs,
    output:
        RESULTS / "datasets/{dataset}/cells.csv",
        RESULTS / "datasets/{dataset}/bounds.csv",
    log:
        RESULTS / "logs/tabulate_dataset/{dataset}.log",
    benchmark:
        RESULTS / "benchmarks/tabulate_dataset/{dataset}.tsv"
    localrule: True
    conda:
        "../envs/hbounds.yaml"
    params:
        step=SWEEP.command("tabulate_dataset"),
    shell:
        "exec {params.step} {input.plan:q} {wildcards.dataset} {input.rows:q} &> {log:q}"


rule report:
    input:
        plan=SWEEP.plan_for("report"),
        cells=RESULTS / "tables/parquet/cells.parquet",
    output:
        report(str(RESULTS / "report.html"), category="Findings"),
        report(directory(RESULTS / ".figures"), patterns=["{name}.png"], category="Figures"),
        RESULTS / "paper.zip",
    log:
        RESULTS / "logs/report.log",
    benchmark:
        RESULTS / "benchmarks/report.tsv"
    localrule: True
    conda:
        "../envs/hbounds.yaml"
    threads: 4
    params:
        step=SWEEP.command("report"),
    shell:
        "exec {params.step} {input.plan:q} &> {log:q}"


# The last pass. While the jobs train, a publisher runs beside the workflow.
rule publish:
    input:
        plan=SWEEP.plan_for("publish"),
        cells=RESULTS / "tables/parquet/cells.parquet",
        page=RESULTS / "report.html",
    output:
        RESULTS / "mlflow-runs.csv",
    log:
        RESULTS / "logs/publish.log",
    benchmark:
        RESULTS / "benchmarks/publish.tsv"
    localrule: True
    conda:
        "../envs/hbounds.yaml"
    params:
        step=SWEEP.command("publish"),
    shell:
        "exec {params.step} {input.plan:q} 2> >(tee {log:q} >&2)"
