# It sets no default-resources, which would replace those of your site's profile. Without one, give
#   --default-resources slurm_partition=compute slurm_account=my_project
executor: slurm
jobs: 200
local-cores: 2
retries: 2  # each retry asks for twice the memory and time
latency-wait: 30
slurm-status-command: squeue  # sacct hangs on a cluster without accounting

# As in the default profile, which this one replaces.
keep-going: true
show-failed-logs: true
rerun-incomplete: true
rerun-triggers: mtime
nolock: true
scheduler: greedy
