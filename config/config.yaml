# Any of these can be set for one call: snakemake --config only='1p1d*' rehearse=true
# `servemake schema config --markdown` lists them all.

# The files, folders, globs or master configs to measure. The report also shows earlier results.
recipes:
  - recipes/quickstart

# The report names the best deployment under each SLO. Changing one measures nothing.
slos:
  - name: chat
    ttft_p95_ms: 10000
    tpot_p95_ms: 50

# Added to every recipe, in the same launch. See docs/accuracy.md and docs/search.md.
# accuracy: {needle: true, gsm8k: true}
# search: true  # the highest concurrency within each SLO, in place of the recipe's list
# repeats: 3

# The price of a GPU-hour, by GPU type or glob.
prices:
  simulated: 2.00
