# What every profile shares. Rules only wait or supervise, so these are slots, not real cores.
cores: 16
local-cores: 16
keep-going: true
scheduler: greedy
quiet: [host, reason, progress]

# The local rules use what the Snakefile has already read, so they run in its process.
force-use-threads: true

# servemake tells what is stale by content, and holds a lock that no crash can leave behind.
rerun-triggers: [mtime]
drop-metadata: true
ignore-incomplete: true
nolock: true
