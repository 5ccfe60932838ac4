# Snakemake loads this by itself, also beside another profile.

# hemil tracks its own code by stage versions, so reinstalling or pulling redoes nothing.
rerun-triggers: [mtime, params, input]
# After a kill, the next run simply goes on. hemil holds a lock of its own that a kill frees.
rerun-incomplete: true
nolock: true
scheduler: greedy
quiet: [reason]
