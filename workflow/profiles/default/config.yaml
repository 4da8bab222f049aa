# A failed job leaves the others running, and the same command finishes an interrupted sweep.
cores: all
keep-going: true
show-failed-logs: true
rerun-incomplete: true
# hbounds decides from the store what is done, and holds a lock that a crash cannot leave behind.
rerun-triggers: mtime
nolock: true
scheduler: greedy
