# These are the defaults of every sweep. docs/configuration.md explains each key.
defaults:
  - runner_schema
  - kernel: matmul
  - timing: kernel
  - tracking: mlflow
  - override hydra/sweeper: chunks
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none
  - _self_

dtype: float
iterations: auto
warmup: auto
cache: cold
host_memory: pinned
device: auto

rounds: 1
baseline: none
seed: 0
timeout: 60s
tasks: auto

# These settings stop Hydra from writing files. The runner saves the config in the sweep's folder.
hydra:
  output_subdir: null
  job:
    chdir: false
  sweep:
    subdir: .
