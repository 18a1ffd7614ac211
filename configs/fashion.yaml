# A CNN with two convolutions on Fashion-MNIST. Trials are ranked by `accuracy` on a validation split.
name: fashion
entrypoint: tuner_workloads.fashion:train
method: random
run_cap: 8
metric: {name: accuracy, goal: maximize}
parameters:
  lr: {distribution: log_uniform_values, min: 1e-3, max: 1e-2}
  weight_decay: {distribution: log_uniform_values, min: 1e-2, max: 2e-1}
  dropout: {min: 0.1, max: 0.4}
  width: {values: [16, 32]}
  batch_size: {value: 256}
  epochs: {value: 8}
  data: {value: null}  # a folder of the IDX files; null uses Debian's package, or downloads them
early_terminate: {type: auto}
