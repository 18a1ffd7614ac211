# yaml-language-server: $schema=sweep.schema.json
name: spirals
entrypoint: train.py:train
method: bayes  # or grid, random, pbt
metric: {name: accuracy, goal: maximize, summary: best}  # a trial counts by its best epoch, whose weights are kept
run_cap: 12  # the number of trials
parameters:
  lr: {distribution: log_uniform_values, min: 1e-4, max: 1e-1}
  width: {values: [16, 64]}
  batch_size: {value: 128}
  epochs: {value: 10}
# Trials that fall behind are suspended, and pruned unless later trials turn out worse.
early_terminate: {type: auto}
