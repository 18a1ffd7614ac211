# A small CNN on scikit-learn's handwritten digits. Run it with `make demo`.
name: quickstart
entrypoint: tuner_workloads.digits:train
method: grid
metric: {name: accuracy, goal: maximize}
seed: 0
parameters:
  # The widest model at the best rate starts late and runs longest, so it takes over the freed slots.
  width: {values: [8, 16, 40]}
  lr: {values: [4e-3, 1e-4, 1e-5]}
  dropout: {value: 0.25}
  batch_size: {value: 128}
  epochs: {value: 26}
# Trials that fall behind are suspended, and pruned unless later trials turn out worse.
early_terminate: {type: auto}
