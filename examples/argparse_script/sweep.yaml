# First run ../data/prepare.py.
name: argparse-digits
program: train.py
method: random
run_cap: 8
metric: {name: val_acc, goal: maximize}
parameters:
  lr: {distribution: log_uniform_values, min: 1e-4, max: 0.1}
  dropout: {values: [0.0, 0.2, 0.5]}
