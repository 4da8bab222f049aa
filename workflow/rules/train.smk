# The work itself. Snakemake deletes a job's output before it runs the job again, so models and
# fits are kept in the store, and a job that finds them there only writes its rows anew.


rule train:
    input:
        plan=SWEEP.plan_for("train"),
    output:
        RESULTS / "train/{dataset}/{hypothesis}/{gamma}/{part}.parquet",
    log:
        RESULTS / "logs/train/{dataset}/{hypothesis}/{gamma}/{part}.log",
    benchmark:
        RESULTS / "benchmarks/train/{dataset}/{hypothesis}/{gamma}/{part}.tsv"
    priority: SWEEP.priority("train")
    conda:
        "../envs/hbounds.yaml"
    threads: SWEEP.config.resources.threads
    resources:
        **SWEEP.resources("train"),
    params:
        step=SWEEP.command("train"),
    shell:
        "exec {params.step} {input.plan:q} {output:q} &> {log:q}"


rule fit:
    input:
        plan=SWEEP.plan_for("fit"),
    output:
        RESULTS / "fit/{dataset}/{hypothesis}/{gamma}/{part}.parquet",
    log:
        RESULTS / "logs/fit/{dataset}/{hypothesis}/{gamma}/{part}.log",
    benchmark:
        RESULTS / "benchmarks/fit/{dataset}/{hypothesis}/{gamma}/{part}.tsv"
    priority: SWEEP.priority("fit")
    conda:
        "../envs/hbounds.yaml"
    threads: SWEEP.config.resources.threads
    resources:
        **SWEEP.resources("fit"),
    params:
        step=SWEEP.command("fit"),
    shell:
        "exec {params.step} {input.plan:q} {output:q} &> {log:q}"


rule calibrate:
    input:
        plan=SWEEP.plan_for("calibrate"),
    output:
        RESULTS / "calibrate/{classes}.parquet",
    log:
        RESULTS / "logs/calibrate/{classes}.log",
    benchmark:
        RESULTS / "benchmarks/calibrate/{classes}.tsv"
    priority: SWEEP.priority("calibrate")
    conda:
        "../envs/hbounds.yaml"
    threads: SWEEP.config.resources.threads
    resources:
        **SWEEP.resources("calibrate"),
    params:
        step=SWEEP.command("calibrate"),
    shell:
        "exec {params.step} {input.plan:q} {output:q} &> {log:q}"
