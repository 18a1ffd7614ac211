name: pytorch-fashion
program: train.py
elastic: true
share: [data]  # the first trial downloads it there, for all
method: random
run_cap: 5
metric: {name: val_acc, goal: maximize}
parameters:
  lr: {distribution: log_uniform_values, min: 3e-4, max: 1e-2}
  dropout: {values: [0.1, 0.3]}
