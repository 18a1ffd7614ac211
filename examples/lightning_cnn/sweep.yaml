name: lightning-fashion
program: train.py
elastic: true
shards: 4  # lets BatchNorm take its statistics from each shard, without which the model is not split
share: [data]  # the first trial downloads it there, for all
method: random
run_cap: 6
metric: {name: val_acc, goal: maximize}
parameters:
  lr: {distribution: log_uniform_values, min: 3e-4, max: 3e-2}
  width: {values: [16, 32]}
  dropout: {values: [0.1, 0.3]}
early_terminate: {type: auto}
