# The workflow is in workflow/. Snakemake looks for its default target in this file alone.


include: "workflow/Snakefile"


rule sweep:
    input:
        rules.all.input,
    localrule: True
