name: transformers-docstrings
program: train.py
elastic: true
method: grid
metric: {name: eval_f1, goal: maximize}
parameters:
  lr: {values: [5e-5, 2e-4, 1e-3]}
