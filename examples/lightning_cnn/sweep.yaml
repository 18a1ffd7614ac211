# First download the data, so that trials do not all do so at once: python train.py --epochs 1 --samples 1000
name: lightning-fashion
program: train.py
elastic: true
method: random
run_cap: 6
metric: {name: val_acc, goal: maximize}
parameters:
  lr: {distribution: log_uniform_values, min: 3e-4, max: 3e-2}
  width: {values: [16, 32]}
  dropout: {values: [0.1, 0.3]}
early_terminate: {type: hyperband, min_iter: 1}
