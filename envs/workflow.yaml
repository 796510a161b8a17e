# The workflow's environment, for `conda env create -f envs/workflow.yaml`.
name: servemake
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - -r workflow.txt
      - -e ..
