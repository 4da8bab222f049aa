# All that comes before training. Bad input is refused here, and trying again would not mend it.


rule prepare:
    input:
        config=SWEEP.config_for("prepare"),
    output:
        RESULTS / "prepare/{dataset}.json",
    log:
        RESULTS / "logs/prepare/{dataset}.log",
    benchmark:
        RESULTS / "benchmarks/prepare/{dataset}.tsv"
    wildcard_constraints:
        dataset="[^/]+",
    retries: 0 if SWEEP.config.resources.prepare_on_host else None
    localrule: SWEEP.config.resources.prepare_on_host
    conda:
        "../envs/hbounds.yaml"
    resources:
        **SWEEP.preparation_resources(),
    params:
        step=SWEEP.command("prepare"),
    shell:
        "exec {params.step} {input.config:q} {wildcards.dataset} 2> >(tee {log:q} >&2)"


rule plan:
    input:
        config=SWEEP.config_for("plan"),
        prepared=SWEEP.prepared_files,
    output:
        RESULTS / "plan.json",
    log:
        RESULTS / "logs/plan.log",
    benchmark:
        RESULTS / "benchmarks/plan.tsv"
    retries: 0
    localrule: True
    conda:
        "../envs/hbounds.yaml"
    params:
        step=SWEEP.command("plan"),
    shell:
        "exec {params.step} {input.config:q} {input.prepared:q} 2> >(tee {log:q} >&2)"
