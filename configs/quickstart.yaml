# A small CNN on scikit-learn's handwritten digits. Run it with `make demo`.
name: quickstart
entrypoint: tuner_workloads.digits:train
method: grid
metric: {name: accuracy, goal: maximize}
seed: 0
parameters:
  # The slowest trials come last. When nothing is left to start, they take over the free slots.
  width: {values: [8, 16, 32]}
  lr: {values: [4e-3, 4e-4, 4e-5]}
  dropout: {value: 0.25}
  batch_size: {value: 128}
  epochs: {value: 30}
# After 2, 4, 8 and 16 epochs, a trial goes on only if it is in the better half so far.
early_terminate: {type: hyperband, min_iter: 2, eta: 2}
