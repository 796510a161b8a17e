channels: [conda-forge]
dependencies:
  - apptainer=1.4.5
