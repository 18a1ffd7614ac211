# The Fashion-MNIST CNN, whose batch grows from 64 as the noise scale allows. A `max` of 64 is the baseline.
name: adaptive_batch
entrypoint: tuner_workloads.fashion:train
method: grid
metric: {name: accuracy, goal: maximize}
adaptive_batch:
  max: {values: [64, 512]}
parameters:
  lr: {value: 3e-3}
  weight_decay: {value: 0.05}
  dropout: {value: 0.2}
  width: {value: 16}
  batch_size: {value: 64}
  epochs: {value: 4}
